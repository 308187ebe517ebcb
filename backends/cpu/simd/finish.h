#pragma once

#include <cmath>
#include <cstdint>

namespace twinrun::cpu::simd {

/// What a kernel does to its sums before it stores them: clamp(sum + bias + addend). A NaN stays one.
struct Finish {
  /// One row, or null.
  const float* bias = nullptr;
  /// May be the result itself, or null.
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  float low = -INFINITY, high = INFINITY;

  /// For the part of the result that starts there.
  Finish from(int64_t row, int64_t column) const {
    return {bias != nullptr ? bias + column : nullptr,
            addend != nullptr ? addend + row * addend_stride + column : nullptr, addend_stride, low, high};
  }
};

}  // namespace twinrun::cpu::simd
