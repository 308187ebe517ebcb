// int8 without VNNI, for small weights. Eight products are added in 16 bits before they are widened, which takes five
// multiplications where `int8_saturating` takes eight. Such a sum fits once the data is centred on 0.
#include "backends/cpu/gemm/micro_kernels/int8_short_sums.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/int8_short_sums.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

using Ints = VectorOf<int32_t>;
using Shorts = VectorOf<int16_t>;
constexpr hn::Repartition<int16_t, Floats> kShorts;

/// A group of weights stays in registers while it passes over this many rows, whose sums stay in the cache.
constexpr int64_t kRowsAtOnce = 24;
/// Fewer cannot repay finding the offsets.
constexpr int64_t kLeastRows = 8;

template <int Vectors>
struct Group {
  /// Words past the block's end count as zeros.
  HWY_INLINE Group(const GemmBlock& p, int64_t first) {
    HWY_UNROLL(4) for (int k = 0; k < kWordsInShortSum; ++k) {
      const int64_t at = std::min(first + k, p.k - 1);
      taps[k] = p.a.taps != nullptr ? p.a.taps[at] : at;
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
        weights[k][j] = HWY_LIKELY(at == first + k) ? load_words<int8_t>(p.b + (at * Vectors + j) * kLanes)
                                                    : bits_as<int8_t>(splat(0));
      }
    }
  }

  /// The sums start from `sums`, and wrap.
  template <class Read>
  HWY_INLINE void add_products(Shorts (&sums)[Vectors], const Read& read) const {
    HWY_UNROLL(4) for (int k = 0; k < kWordsInShortSum; ++k) {
      const VectorOf<uint8_t> data = read(taps[k]);
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j)
        sums[j] = in_register(hn::Add(sums[j], hn::SatWidenMulPairwiseAdd(kShorts, data, weights[k][j])));
    }
  }

  int64_t taps[kWordsInShortSum];
  VectorOf<int8_t> weights[kWordsInShortSum][Vectors];
};

HWY_INLINE Ints widened(Shorts sums) { return hn::WidenMulPairwiseAdd(kInts, sums, hn::Set(kShorts, 1)); }

template <int Vectors = kTileVectors>
void run_short_sums(const GemmBlock& given) {
  if constexpr (Vectors > 1) {
    if (given.n <= (Vectors - 1) * kLanes) return run_short_sums<Vectors - 1>(given);
  }
  const GemmBlock p = given;  // No store can change a copy.
  // Each group's sum for data of 128 is taken off, and their total added in 32 bits.
  Shorts offsets[kMostK / kWordsInShortSum][Vectors];
  Ints totals[Vectors];
  HWY_UNROLL(4) for (Ints& total : totals) total = hn::Zero(kInts);
  for (int64_t first = 0; first < p.k; first += kWordsInShortSum) {
    Shorts sums[Vectors];
    HWY_UNROLL(4) for (Shorts& sum : sums) sum = hn::Zero(kShorts);
    Group<Vectors>(p, first).add_products(
        sums, [](int64_t) TWINRUN_INLINED { return bits_as<uint8_t>(hn::Set(kUnsigned, 0x80808080)); });
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      offsets[first / kWordsInShortSum][j] = hn::Neg(sums[j]);
      totals[j] = hn::Add(totals[j], widened(sums[j]));
    }
  }

  const int64_t passes = (p.m + kRowsAtOnce - 1) / kRowsAtOnce;
  Prefetcher prefetcher(p.prefetch, passes, p.k / kWordsInShortSum);
  for (int64_t top = 0; top < p.m; top += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, p.m - top);
    const Word* a[kRowsAtOnce];
    Ints results[kRowsAtOnce][Vectors];
    for (int64_t i = 0; i < rows; ++i) {
      a[i] = p.a.row(top + i);
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
        results[i][j] =
            p.initial == nullptr
                ? totals[j]
                : hn::Add(totals[j], load_words<int32_t>(p.initial + (top + i) * p.initial_stride + j * kLanes));
      }
    }
    PrefetchWalk walk(prefetcher.next_share(), p.b);
    for (int64_t first = 0; first < p.k; first += kWordsInShortSum) {
      walk.step();
      const Group<Vectors> group(p, first);
      Shorts start[Vectors];
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) start[j] = in_register(offsets[first / kWordsInShortSum][j]);
      HWY_UNROLL(4) for (int64_t i = 0; i < rows; ++i) {
        Shorts sums[Vectors];
        HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) sums[j] = start[j];
        group.add_products(sums, [row = a[i]](int64_t tap) TWINRUN_INLINED { return splat_word<uint8_t>(row + tap); });
        HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) results[i][j] = hn::Add(results[i][j], widened(sums[j]));
      }
    }
    for (int64_t i = 0; i < rows; ++i) {
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j)
        store_words(results[i][j], p.accumulators + (top + i) * p.accumulator_stride + j * kLanes);
    }
  }
}

void run_for_any_rows(const GemmBlock& p) {
  static const MicroKernel& saturating = micro_kernel_named("int8_saturating");
  p.m < kLeastRows ? saturating.run(p) : run_short_sums(p);
}

MicroKernel describe_int8_short_sums() {
  return {.a_type = DType::u8,
          .b_type = DType::i8,
          .accumulator_type = DType::i32,
          .tile_rows = kLeastRows,
          .panel_width = kTileVectors * kLanes,
          .lanes = kLanes,
          .run = run_for_any_rows};
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(describe_int8_short_sums);

std::optional<MicroKernel> offer_int8_short_sums() { return HWY_DYNAMIC_DISPATCH(describe_int8_short_sums)(); }

}  // namespace twinrun::cpu::simd
#endif
