// Vector conversions between float32 and smaller types, on the calling thread.
#pragma once

#include <cstdint>
#include <utility>

#include "backends/cpu/gemm/clipping_meter.h"
#include "twinrun/tensor.h"

namespace twinrun::cpu::simd {

/// To and from float16 or bfloat16, to the nearest.
void to_16_bits(DType dtype, const float* x, uint16_t* y, int64_t count);
void from_16_bits(DType dtype, const uint16_t* x, float* y, int64_t count);

/// How int8 values stand for numbers: (value - zero) × scale. Both are rows if `step` is 1, and single numbers if it is
/// 0.
struct Quantization {
  bool is_signed;
  const float *scale, *zero;
  int64_t step;
  /// If it is not null, it is told what `quantize` clips. The values are then uint8, with one zero point.
  ClippingMeter* clipping = nullptr;
};

/// To the bit as QuantizeLinear and DequantizeLinear.
void quantize(const Quantization& q, const float* x, uint8_t* y, int64_t count);
void dequantize(const Quantization& q, const uint8_t* x, float* y, int64_t count);

/// The least and the greatest of 0 and the elements; both NaN if any element is.
std::pair<float, float> range_with_zero(const float* x, int64_t count);

}  // namespace twinrun::cpu::simd
