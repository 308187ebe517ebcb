#pragma once

#include <cstdint>

namespace twinrun::cpu::simd {

/// Scales a line to int16, as ops/common/int16_scaling.h defines, and fills its last vector up with zeros. Returns the
/// step. That is NaN if an element is not finite, or int16 cannot hold the line's range. Denormals must be flushed.
/// `shares` is null, or has a mean of 1 and says how much the square of each element counts in the results.
float scale_to_int16(const float* x, const float* shares, int64_t count, int16_t* scaled);

}  // namespace twinrun::cpu::simd
