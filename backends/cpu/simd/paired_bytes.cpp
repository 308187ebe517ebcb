#include "backends/cpu/simd/paired_bytes.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/paired_bytes.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<int16_t, Floats> kShorts;
using Ints = hn::Vec<decltype(kInts)>;
using Shorts = hn::Vec<decltype(kShorts)>;

/// Half the registers hold sums, and a quarter the weights.
constexpr int kRows = 4;

void widen(const Rows& a, int64_t rows, int64_t depth, int64_t run, int32_t* widened, RowTerms* terms) {
  const Ints low_bytes = hn::Set(kInts, 0x00FF00FF);
  for (int64_t row = 0; row < rows; ++row) {
    const float* start = a.data + (a.starts != nullptr ? a.starts[row] : row * a.stride);
    Ints products = hn::Zero(kInts), total = products;
    for (int64_t k = 0; k < depth; k += run, widened += 2 * run) {
      const float* words = start + (a.taps != nullptr ? a.taps[k] : k);
      for_each_vector(run, [&](auto part) HWY_ATTR {
        const Ints bytes = hn::BitCast(kInts, part.load(words, 0));
        const Ints even = hn::And(bytes, low_bytes), odd = hn::And(hn::ShiftRight<8>(bytes), low_bytes);
        hn::StoreInterleaved2(even, odd, kInts, widened + 2 * part.at);
        products =
            hn::Add(products, hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, even), hn::BitCast(kShorts, odd)));
        total = hn::Add(total,
                        hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, hn::Add(even, odd)), hn::Set(kShorts, 1)));
      });
    }
    terms[row] = {hn::ReduceSum(kInts, products), hn::ReduceSum(kInts, total)};
  }
}

HWY_INLINE void accumulate(Ints& sum, Ints term) {
#if HWY_TARGET <= HWY_AVX2
  // GCC would add into the term's register and copy the sum back.
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(term.raw));
#else
  sum = hn::Add(sum, term);
#endif
}

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const PairedProduct& p, int64_t top) {
  const int32_t* a[Rows];
  Ints sums[Rows][Vectors];
  HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) {
    a[i] = p.a + (top + i) * 2 * p.depth;
    const RowTerms terms = p.terms[top + i];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      Ints excess = hn::Set(kInts, terms.pair_products);
      if (p.zero_points != nullptr)
        excess = hn::MulAdd(hn::Set(kInts, terms.total), hn::LoadU(kInts, p.zero_points + j * kLanes), excess);
      sums[i][j] = hn::Sub(hn::BitCast(kInts, hn::LoadU(kFloats, p.initial + j * kLanes)), excess);
    }
  }
  const float* b = p.b;
  for (int64_t k = 0, end = 2 * p.depth; k < end; k += 2, b += Vectors * kLanes) {
    Shorts even[Vectors], odd[Vectors];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      const Shorts words = hn::BitCast(kShorts, hn::LoadU(kFloats, b + j * kLanes));
      even[j] = hn::ShiftRight<8>(hn::ShiftLeft<8>(words));
      odd[j] = hn::ShiftRight<8>(words);
    }
    HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) {
      const Shorts x0 = hn::BitCast(kShorts, hn::Set(kInts, a[i][k])),
                   x1 = hn::BitCast(kShorts, hn::Set(kInts, a[i][k + 1]));
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j)
        accumulate(sums[i][j], hn::WidenMulPairwiseAdd(kInts, hn::Add(x0, odd[j]), hn::Add(x1, even[j])));
    }
  }
  float* row = p.sums + top * Vectors * kLanes;
  HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j, row += kLanes) Whole{0}.store(hn::BitCast(kFloats, sums[i][j]), row);
  }
}

template <int Rows, int Vectors>
void multiply_from(const PairedProduct& p, int64_t top) {
  if constexpr (Vectors > 1) {
    if (p.width < Vectors * kLanes) return multiply_from<Rows, Vectors - 1>(p, top);
  }
  for (; top + Rows <= p.rows; top += Rows) multiply_tile<Rows, Vectors>(p, top);
  if constexpr (Rows > 1) {
    if (top < p.rows) multiply_from<Rows - 1, Vectors>(p, top);
  }
}

void multiply_in_tiles(const PairedProduct& p) { multiply_from<kRows, kTileVectors>(p, 0); }

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(widen);
HWY_EXPORT(multiply_in_tiles);

void widen_rows(const Rows& a, int64_t rows, int64_t depth, int64_t run, int32_t* widened, RowTerms* terms) {
  HWY_DYNAMIC_DISPATCH(widen)(a, rows, depth, run, widened, terms);
}

void multiply_paired(const PairedProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_in_tiles)(product); }

}  // namespace twinrun::cpu::simd
#endif
