// What the quantized operators share.
#pragma once

#include "ops/common/op.h"
#include "runtime/core/minifloat.h"

namespace twinrun {

inline constexpr TypeSet kBytes{DType::i8, DType::u8};
inline constexpr TypeSet kFloat8s{DType::f8e4m3fn, DType::f8e4m3fnuz, DType::f8e5m2, DType::f8e5m2fnuz};

/// The roundings that an implementation may make in folding a quantizer's scale into what comes before it.
inline constexpr double kQuantizerRoundings = 8;

/// Stores a value that has been divided by its scale. For an integer type, ties round to even before the zero point is
/// added, and NaN becomes the zero point. `saturate` matters only to the float8 types.
inline void set_quantized(Tensor& y, int64_t position, double steps, double zero_point, bool saturate = true) {
  const DType dtype = y.dtype();
  if (is_float(dtype)) return set_bits(y, position, encode_minifloat(dtype, steps + zero_point, saturate));
  const double whole = (std::isnan(steps) ? 0 : std::nearbyint(steps)) + zero_point;
  set_double(
      y, position,
      std::clamp(whole, static_cast<double>(lowest_integer(dtype)), static_cast<double>(highest_integer(dtype))));
}

/// Whether a scale or zero point certainly holds one number for the whole tensor.
inline bool is_per_tensor(const Dims& parameter) { return parameter.empty() || parameter == Dims{1}; }

}  // namespace twinrun
