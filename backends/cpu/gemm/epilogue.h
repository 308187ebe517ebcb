// What is done to the accumulators of a GEMM or a convolution on their way to memory.
#pragma once

#include <cmath>
#include <optional>
#include <type_traits>

#include "backends/cpu/elementwise/elementwise_simd.h"
#include "backends/cpu/gemm/clipping_meter.h"
#include "twinrun/tensor.h"

namespace twinrun::cpu {

/// Rows of float32, int32, bfloat16, int8 or uint8. `Void` is const for those that are only read.
template <class Void>
struct TypedRows {
  Void* data = nullptr;
  /// In elements.
  int64_t stride = 0;
  DType dtype = DType::f32;

  int64_t element_bytes() const { return dtype == DType::bf16 ? 2 : dtype == DType::u8 || dtype == DType::i8 ? 1 : 4; }
  template <class T>
  auto* row(int64_t index) const {
    return static_cast<std::conditional_t<std::is_const_v<Void>, const T, T>*>(data) + index * stride;
  }
  TypedRows from(int64_t top, int64_t left) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
    return {data != nullptr ? static_cast<Byte*>(data) + (top * stride + left) * element_bytes() : nullptr, stride,
            dtype};
  }
};

/// result = convert(activation(clamp(alpha × accumulator × scale + bias + beta × addend))). A NaN stays one, unless the
/// result is of int8. A result of int32 is the accumulators as they are. A pointer to numbers is to one for each
/// column.
struct Epilogue {
  /// For accumulators of float32.
  float alpha = 1, beta = 1;
  /// For those of int32, which need a bias too.
  const float* scale = nullptr;
  const float* bias = nullptr;
  /// For those of int32, unless it is null: one more factor, for each row.
  const float* row_scale = nullptr;
  /// Of float32 or int8, or none. It may be the result itself.
  TypedRows<const void> addend;
  float low = -INFINITY, high = INFINITY;
  std::optional<simd::UnaryFunction> activation;
  TypedRows<void> result;

  /// An addend of int8 is (value - zero) × scale. Before it is added, the value is clamped, rounded and multiplied by
  /// `unit`.
  struct ByteAddend {
    float least = 0, most = 0, unit = 1, scale = 1, zero = 0;
  } byte_addend;

  /// A result of int8 is value × factor, rounded, plus `zero`.
  struct Quantizer {
    /// If it is null, `low` and `high` must keep the value within int8.
    const float* factor = nullptr;
    int32_t zero = 0;
    /// If it is not null, uint8 results are clamped with or without a factor, and it is told what they lose.
    ClippingMeter* clipping = nullptr;
    /// What `factor` is, even where that has been folded into `scale`.
    const float* clipping_factor = nullptr;
  } quantizer;

  /// If its scale is not null, the value is (accumulator + bias) × scale / divisor in place of all the above. That is
  /// in float64, and so rounds to the same integer as the reference.
  struct Exact {
    const double *bias = nullptr, *scale = nullptr;
    double divisor = 1;
  } exact;

  /// For the part of the result that starts there.
  Epilogue from(int64_t top, int64_t left) const {
    Epilogue part = *this;
    const auto skip = [left](auto*&... columns) { ((columns += columns != nullptr ? left : 0), ...); };
    skip(part.scale, part.bias, part.quantizer.factor, part.quantizer.clipping_factor, part.exact.bias,
         part.exact.scale);
    if (row_scale != nullptr) part.row_scale += top;
    part.addend = addend.from(top, left);
    part.result = result.from(top, left);
    return part;
  }

  /// The bias, the addend and the clamp, in few enough numbers to stay in the registers of a kernel that is no GEMM.
  struct Stages {
    const float *bias = nullptr, *addend = nullptr;
    int64_t addend_stride = 0;
    float low = -INFINITY, high = INFINITY;

    Stages from(int64_t top, int64_t left) const {
      return {bias != nullptr ? bias + left : nullptr,
              addend != nullptr ? addend + top * addend_stride + left : nullptr, addend_stride, low, high};
    }
  };
  /// For an addend of float32.
  Stages stages() const { return {bias, addend.row<float>(0), addend.stride, low, high}; }
};

}  // namespace twinrun::cpu
