#include "backends/cpu/simd/blocks.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/blocks.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// Field number `index` of each word.
template <int Bits>
HWY_INLINE Vector field_of(Vector words, int index) {
  const auto bits = hn::BitCast(kInts, words);
#if HWY_TARGET == HWY_AVX3
  if constexpr (Bits == 4) {
    // The permutation reads only the low four bits of its indices.
    const __m512 values = _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1);
    return Vector{_mm512_maskz_permutexvar_ps(0xFFFF, hn::ShiftRightSame(bits, 4 * index).raw, values)};
  }
#endif
  return hn::ConvertTo(kFloats, hn::ShiftRight<32 - Bits>(hn::ShiftLeftSame(bits, 32 - Bits * (index + 1))));
}

/// A zero point comes off each field. Taking it off a block's sum would leave that sum's rounding where weights are 0.
template <int Bits, bool HasZeroPoints, int Vectors = kTileVectors>
void multiply_by_fields(const BlockPanel& p, int64_t blocks, const float* x, float* y) {
  if constexpr (Vectors > 1) {
    if (p.width < Vectors * kLanes) return multiply_by_fields<Bits, HasZeroPoints, Vectors - 1>(p, blocks, x, y);
  }
  constexpr int kFields = 32 / Bits;
  constexpr int64_t kWidth = Vectors * kLanes;
  Vector sums[Vectors];
  HWY_UNROLL(4) for (Vector& sum : sums) sum = splat(0);
  const float* next = p.data;
  for (int64_t block = 0, words = p.words(); block < blocks; ++block) {
    const float* scales = next;
    next += kWidth;
    // Two sums for each vector hide their latency.
    Vector parts[2][Vectors], zeros[Vectors];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      parts[0][j] = parts[1][j] = splat(0);
      zeros[j] = HasZeroPoints ? read_ahead(next + j * kLanes) : splat(0);
    }
    if (HasZeroPoints) next += kWidth;
    for (int64_t word = 0; word < words; ++word, next += kWidth, x += kFields) {
      Vector row[Vectors];
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) row[j] = read_ahead(next + j * kLanes);
      HWY_UNROLL(8) for (int k = 0; k < kFields; ++k) {
        HWY_UNROLL(4)
        for (int j = 0; j < Vectors; ++j) {
          const Vector field = field_of<Bits>(row[j], k);
          parts[k % 2][j] = hn::MulAdd(HasZeroPoints ? hn::Sub(field, zeros[j]) : field, splat(x[k]), parts[k % 2][j]);
        }
      }
    }
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j)
      sums[j] = hn::MulAdd(hn::Add(parts[0][j], parts[1][j]), read_ahead(scales + j * kLanes), sums[j]);
  }
  HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) hn::StoreU(sums[j], kFloats, y + j * kLanes);
}

template <int Bits>
void expand_fields(const BlockPanel& given, int64_t first, int64_t count, float* weights) {
  const BlockPanel p = given;  // No store can change a copy.
  constexpr int kFields = 32 / Bits;
  for (int64_t block = first; block < first + count; ++block, weights += p.block_size * p.width) {
    const float *scales = p.data + block * p.block_floats(), *words = scales + (p.has_zero_points ? 2 : 1) * p.width;
    for (Whole part{0}; part.at < p.width; part.at += kLanes) {
      const Vector scale = part.load(scales), zero = p.has_zero_points ? part.load(scales + p.width) : splat(0);
      for (int64_t word = 0; word < p.words(); ++word) {
        const Vector row = part.load(words + word * p.width);
        HWY_UNROLL(8)
        for (int k = 0; k < kFields; ++k)
          part.store(hn::Mul(hn::Sub(field_of<Bits>(row, k), zero), scale), weights + (word * kFields + k) * p.width);
      }
    }
  }
}

void multiply_one_row(const BlockPanel& panel, int64_t blocks, const float* x, float* y) {
  if (panel.has_zero_points)
    return (panel.bits == 4 ? multiply_by_fields<4, true> : multiply_by_fields<8, true>)(panel, blocks, x, y);
  (panel.bits == 4 ? multiply_by_fields<4, false> : multiply_by_fields<8, false>)(panel, blocks, x, y);
}

void expand_to_floats(const BlockPanel& panel, int64_t first, int64_t count, float* weights) {
  (panel.bits == 4 ? expand_fields<4> : expand_fields<8>)(panel, first, count, weights);
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(multiply_one_row);
HWY_EXPORT(expand_to_floats);

void multiply_row(const BlockPanel& panel, int64_t blocks, const float* x, float* y) {
  HWY_DYNAMIC_DISPATCH(multiply_one_row)(panel, blocks, x, y);
}

void expand_blocks(const BlockPanel& panel, int64_t first, int64_t count, float* weights) {
  HWY_DYNAMIC_DISPATCH(expand_to_floats)(panel, first, count, weights);
}

}  // namespace twinrun::cpu::simd
#endif
