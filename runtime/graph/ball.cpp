#include "runtime/graph/ball.h"

#include "runtime/core/dtype.h"
#include "runtime/core/minifloat.h"

namespace twinrun {

Rounding::Rounding(DType dtype) : dtype_(dtype) {
  if (!is_float(dtype)) return;
  const DType working = dtype == DType::f64 ? DType::f64 : DType::f32;
  unit = epsilon_of(dtype) / 2;
  working_unit = epsilon_of(working) / 2;
  largest = largest_of(dtype);
  working_largest = largest_of(working);
  working_tiny = working == DType::f64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  tiny = dtype == DType::f16 ? decode_minifloat(dtype, 1) : working_tiny;
}

bool Rounding::holds(double x) const {
  if (x == 0 || !is_float(dtype_)) return true;
  if (std::abs(x) < tiny) return false;
  // In float64 `x` has been rounded already. One with so many spare bits has not.
  if (dtype_ == DType::f32 || dtype_ == DType::f64) return static_cast<float>(x) == x;
  return decode_minifloat(dtype_, encode_minifloat(dtype_, x)) == x;
}

}  // namespace twinrun
