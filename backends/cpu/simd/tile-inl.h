// Passes over a tile of sums that is held in registers.
#if defined(TWINRUN_SIMD_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_SIMD_TILE_INL_H
#undef TWINRUN_SIMD_TILE_INL_H
#else
#define TWINRUN_SIMD_TILE_INL_H
#endif

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

/// Calls `body(sum, row, part)`, where `row` walks down a matrix with the sums. `last` is the last vector of a row.
template <int Rows, int Vectors, class Row, class Last, class Body>
HWY_INLINE void for_each_sum(Vector (&sums)[Rows][Vectors], Row row, int64_t stride, Last last, const Body& body) {
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i, row += stride) {
    keep_in_register(row);
    HWY_UNROLL(8) for (int j = 0; j + 1 < Vectors; ++j) body(sums[i][j], row, Whole{j * kLanes});
    body(sums[i][Vectors - 1], row, last);
  }
}

template <int Rows, int Vectors, class Change>
HWY_INLINE void change_sums(Vector (&sums)[Rows][Vectors], const Change& change) {
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
    HWY_UNROLL(8) for (int j = 0; j < Vectors; ++j) sums[i][j] = change(sums[i][j]);
  }
}

template <int Rows, int Vectors>
HWY_INLINE void clamp_sums(Vector (&sums)[Rows][Vectors], float low, float high) {
  if (low != -INFINITY) change_sums(sums, [low](Vector y) HWY_ATTR { return at_least(y, splat(low)); });
  if (high != INFINITY) change_sums(sums, [high](Vector y) HWY_ATTR { return at_most(y, splat(high)); });
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
