// Vector conversions between float32 and narrower types, on the calling thread.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "backends/cpu/simd/clipping.h"
#include "twinrun/tensor.h"

namespace twinrun::cpu::simd {

/// To and from float16 or bfloat16, to the nearest.
void narrow(DType dtype, const float* x, uint16_t* y, int64_t count);
void widen(DType dtype, const uint16_t* x, float* y, int64_t count);

/// How bytes stand for numbers: (byte - zero) × scale. Both are rows if `step` is 1, and single numbers if it is 0.
struct Quantization {
  bool is_signed;
  const float *scale, *zero;
  int64_t step;
  /// If it is not null, it is told what `quantize` clips. The bytes are then unsigned, with one zero point.
  ClippingMeter* clipping = nullptr;
};

/// To the bit as QuantizeLinear and DequantizeLinear.
void quantize(const Quantization& q, const float* x, uint8_t* y, int64_t count);
void dequantize(const Quantization& q, const uint8_t* x, float* y, int64_t count);

/// The least and the greatest of 0 and the elements; both NaN if any element is.
std::pair<float, float> range_with_zero(const float* x, int64_t count);

/// Some rows of the sums of a product in words. A row is in whole vectors, and no wider than a panel.
struct Sums {
  float* data;
  int64_t rows, columns, stride;
};

/// Rows of a tensor that go with those of some sums.
template <class Byte>
struct TypedRows {
  DType dtype = DType::undefined;
  Byte* data = nullptr;
  /// In bytes.
  int64_t stride = 0;
};

/// result = narrowed(clamp(sum × scale + bias + addend)). `scale`, `bias` and `factor` are rows. Sums in float32 need
/// none of them.
struct NarrowFinish {
  bool are_integers;
  const float *scale, *bias;
  /// float32, bytes, or none. Before it takes bytes, the sum is clamped to ± these bounds, rounded, and multiplied by
  /// `unit`.
  TypedRows<const std::byte> addend;
  float least = 0, most = 0, unit = 1, addend_scale = 1, addend_zero = 0;
  float low = -INFINITY, high = INFINITY;
  /// float32, bfloat16, or bytes: value × factor, rounded, plus `zero`. Without a factor, `low` and `high` must keep
  /// that within a byte.
  TypedRows<std::byte> result;
  const float* factor = nullptr;
  int32_t zero = 0;
  /// If it is not null, unsigned bytes are clamped with or without a factor, and it is told what they lose.
  ClippingMeter* clipping = nullptr;
  /// The row that `factor` is, even where that has been folded into `scale`.
  const float* clipping_factor = nullptr;
};

void finish(const Sums& sums, const NarrowFinish& finish);

/// result = (sum + bias) × scale / divisor, rounded, plus `zero`; in float64, and so to the bit as the reference.
struct Requantization {
  const double *bias, *scale;
  double divisor;
  int32_t zero;
  TypedRows<std::byte> result;
};

void requantize(const Sums& sums, const Requantization& requantization);

}  // namespace twinrun::cpu::simd
