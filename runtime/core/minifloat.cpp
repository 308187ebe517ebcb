#include "runtime/core/minifloat.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/core/dtype.h"
#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int kE8M0Bias = 127;
constexpr uint32_t kE8M0NaN = 0xff;

struct Encoding {
  int fraction_bits;
  int bias;
  uint32_t sign;     // The sign bit.
  uint32_t largest;  // The pattern of the largest finite number.
  uint32_t nan;      // Equal to `sign` in the types that have no negative zero; 0 where there is no NaN.
  bool has_infinity;
};

Encoding encoding_of(DType dtype) {
  switch (dtype) {
    case DType::f16: return {10, 15, 0x8000, 0x7bff, 0x7e00, true};
    case DType::bf16: return {7, 127, 0x8000, 0x7f7f, 0x7fc0, true};
    case DType::f8e5m2: return {2, 15, 0x80, 0x7b, 0x7e, true};
    case DType::f8e4m3fn: return {3, 7, 0x80, 0x7e, 0x7f, false};
    case DType::f8e4m3fnuz: return {3, 8, 0x80, 0x7f, 0x80, false};
    case DType::f8e5m2fnuz: return {2, 16, 0x80, 0x7f, 0x80, false};
    case DType::f4e2m1: return {1, 1, 0x8, 0x7, 0, false};
    default: throw UsageError(message("{} is not a floating-point type", dtype));
  }
}

uint32_t encode_e8m0(double value, bool saturate) {
  if (std::isnan(value)) return kE8M0NaN;
  value = std::abs(value);
  int exponent = value == 0 ? -kE8M0Bias - 1 : kE8M0Bias + 1;
  if (value != 0 && std::isfinite(value) && std::frexp(value, &exponent) < 0.75) --exponent;
  if (std::abs(exponent) > kE8M0Bias && !saturate) return kE8M0NaN;
  return std::clamp(exponent, -kE8M0Bias, kE8M0Bias) + kE8M0Bias;
}

}  // namespace

double decode_minifloat(DType dtype, uint32_t bits) {
  if (dtype == DType::f8e8m0) return bits == kE8M0NaN ? kNaN : std::ldexp(1.0, static_cast<int>(bits) - kE8M0Bias);
  const Encoding e = encoding_of(dtype);
  if (e.nan == e.sign && bits == e.nan) return kNaN;
  const uint32_t magnitude = bits & ~e.sign;
  const double sign = (bits & e.sign) != 0 ? -1 : 1;
  if (magnitude > e.largest) {
    return std::copysign(e.has_infinity && magnitude == e.largest + 1 ? INFINITY : kNaN, sign);
  }
  const uint32_t one = 1U << e.fraction_bits;
  const int exponent = static_cast<int>(magnitude >> e.fraction_bits);
  const uint32_t significand = (magnitude & (one - 1)) | (exponent > 0 ? one : 0);
  return sign * std::ldexp(significand, std::max(exponent, 1) - e.bias - e.fraction_bits);
}

uint32_t encode_minifloat(DType dtype, double value, bool saturate) {
  if (dtype == DType::f8e8m0) return encode_e8m0(value, saturate);
  const Encoding e = encoding_of(dtype);
  const uint32_t sign = std::signbit(value) ? e.sign : 0;
  if (std::isnan(value)) return e.nan == 0 ? e.sign - sign : e.nan | sign;

  // Patterns count up with the magnitude, so a fraction that rounds up carries into the exponent by itself.
  int64_t magnitude = e.largest + 1;
  if (std::isfinite(value)) {
    const int exponent = value == 0 ? 1 - e.bias : std::max(std::ilogb(value), 1 - e.bias);
    const double significand = std::nearbyint(std::ldexp(std::abs(value), e.fraction_bits - exponent));
    magnitude = (int64_t{exponent + e.bias - 1} << e.fraction_bits) + static_cast<int64_t>(significand);
  }
  if (magnitude > e.largest) {
    if (saturate || e.nan == 0) return sign | e.largest;
    return sign | (e.has_infinity ? e.largest + 1 : e.nan);
  }
  return magnitude == 0 && e.nan == e.sign ? 0 : sign | static_cast<uint32_t>(magnitude);
}

double epsilon_of(DType dtype) {
  if (dtype == DType::f64) return std::numeric_limits<double>::epsilon();
  if (dtype == DType::f32) return std::numeric_limits<float>::epsilon();
  return dtype == DType::f8e8m0 ? 1 : std::ldexp(1.0, -encoding_of(dtype).fraction_bits);
}

double largest_of(DType dtype) {
  if (dtype == DType::f64) return std::numeric_limits<double>::max();
  if (dtype == DType::f32) return std::numeric_limits<float>::max();
  return decode_minifloat(dtype, dtype == DType::f8e8m0 ? kE8M0NaN - 1 : encoding_of(dtype).largest);
}

}  // namespace twinrun
