// The floating-point types narrower than float32, as bit patterns.
#pragma once

#include <cstdint>

#include "twinrun/tensor.h"

namespace twinrun {

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

double decode_minifloat(DType dtype, uint32_t bits);

/// Rounds to nearest, ties to even. A value past the largest finite one becomes that one if `saturate` is set, and
/// otherwise infinity, or NaN in a type that has no infinity. float4 has neither, so it always saturates.
/// float8_e8m0 holds only powers of two, and rounds ties up.
uint32_t encode_minifloat(DType dtype, double value, bool saturate = false);

/// The gap between 1 and the next larger number, for any floating-point type.
double epsilon_of(DType dtype);
/// The largest finite number of any floating-point type.
double largest_of(DType dtype);

}  // namespace twinrun
