// int8 with half the multiplications, by Winograd's inner product:
//   x₀w₀ + x₁w₁ = (x₀ + w₁)(x₁ + w₀) − x₀x₁ − w₀w₁.
// In 16 bits nothing saturates, whatever the weights. Each row's sum of x₀x₁ is made as it is packed. Each column's sum
// of w₀w₁ is left for `initial` to take off, which must be one row.
#include <utility>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/int8_paired.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

using Ints = VectorOf<int32_t>;
using Shorts = VectorOf<int16_t>;

/// Half the registers hold accumulators, and a quarter the weights.
constexpr int kRows = 4;

/// A packed row starts with its sums of x₀x₁ and of x. Then each word is two: its even and its odd bytes, in 16 bits.
enum Header : uint8_t { kPairProducts, kTotal, kHeaderWords };

int64_t widened_words(int64_t k, const BlockFormat* /*format*/) { return kHeaderWords + 2 * k; }

void widen_rows(const GemmBlock& p, Word* packed) {
  const Ints low_bytes = hn::Set(kInts, 0x00FF00FF);
  const int64_t run = p.a.taps != nullptr ? p.a.run_length : p.k;
  auto* next = reinterpret_cast<int32_t*>(packed);
  for (int64_t row = 0; row < p.m; ++row) {
    int32_t* const header = std::exchange(next, next + kHeaderWords);
    Ints products = hn::Zero(kInts), total = products;
    for (int64_t k = 0; k < p.k; k += run, next += 2 * run) {
      const auto* words = reinterpret_cast<const float*>(p.a.row(row) + (p.a.taps != nullptr ? p.a.taps[k] : k));
      for_each_vector(run, [&](auto part) HWY_ATTR {
        const Ints bytes = bits_as<int32_t>(part.load(words, 0));
        const Ints even = hn::And(bytes, low_bytes), odd = hn::And(hn::ShiftRight<8>(bytes), low_bytes);
        hn::StoreInterleaved2(even, odd, kInts, next + 2 * part.at);
        products = hn::Add(products, hn::WidenMulPairwiseAdd(kInts, bits_as<int16_t>(even), bits_as<int16_t>(odd)));
        total = hn::Add(total, hn::WidenMulPairwiseAdd(kInts, bits_as<int16_t>(hn::Add(even, odd)),
                                                       hn::Set(hn::DFromV<Shorts>(), 1)));
      });
    }
    header[kPairProducts] = hn::ReduceSum(kInts, products);
    header[kTotal] = hn::ReduceSum(kInts, total);
  }
}

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const GemmBlock& p, int64_t top) {
  const int32_t* a[Rows];
  Ints tile[Rows][Vectors];
  HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) {
    const auto* header = reinterpret_cast<const int32_t*>(p.a.data + (top + i) * p.a.stride);
    a[i] = header + kHeaderWords;
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      Ints excess = hn::Set(kInts, header[kPairProducts]);
      if (p.zero_points != nullptr)
        excess = hn::MulAdd(hn::Set(kInts, header[kTotal]), hn::LoadU(kInts, p.zero_points + j * kLanes), excess);
      tile[i][j] = hn::Sub(load_words<int32_t>(p.initial + j * kLanes), excess);
    }
  }
  const Word* b = p.b;
  for (int64_t k = 0, end = 2 * p.k; k < end; k += 2, b += Vectors * kLanes) {
    Shorts even[Vectors], odd[Vectors];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      const Shorts words = load_words<int16_t>(b + j * kLanes);
      even[j] = hn::ShiftRight<8>(hn::ShiftLeft<8>(words));
      odd[j] = hn::ShiftRight<8>(words);
    }
    HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) {
      const Shorts x0 = bits_as<int16_t>(hn::Set(kInts, a[i][k])), x1 = bits_as<int16_t>(hn::Set(kInts, a[i][k + 1]));
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j)
        add_in_place(tile[i][j], hn::WidenMulPairwiseAdd(kInts, hn::Add(x0, odd[j]), hn::Add(x1, even[j])));
    }
  }
  for_each_in_tile(tile, p.accumulators + top * p.accumulator_stride, p.accumulator_stride,
                   Whole{(Vectors - 1) * kLanes},
                   [](Ints sum, Word* row, Whole part) HWY_ATTR { store_words(sum, row + part.at); });
}

template <int Rows, int Vectors>
void multiply_from(const GemmBlock& p, int64_t top) {
  if constexpr (Vectors > 1) {
    if (p.b_stride < Vectors * kLanes) return multiply_from<Rows, Vectors - 1>(p, top);
  }
  for (; top + Rows <= p.m; top += Rows) multiply_tile<Rows, Vectors>(p, top);
  if constexpr (Rows > 1) {
    if (top < p.m) multiply_from<Rows - 1, Vectors>(p, top);
  }
}

void run_paired(const GemmBlock& p) { multiply_from<kRows, kTileVectors>(p, 0); }

MicroKernel describe_int8_paired() {
  // Four such rows stay in L2 while every panel passes them.
  constexpr int64_t kLongestRow = 4096;
  return {.a_type = DType::u8,
          .b_type = DType::i8,
          .accumulator_type = DType::i32,
          .tile_rows = kRows,
          .panel_width = kTileVectors * kLanes,
          .lanes = kLanes,
          .run = run_paired,
          .most_k = kLongestRow,
          .packing = {widened_words, widen_rows},
          .takes_zero_points = true};
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(describe_int8_paired);

std::optional<MicroKernel> offer_int8_paired() { return HWY_DYNAMIC_DISPATCH(describe_int8_paired)(); }

}  // namespace twinrun::cpu::simd
#endif
