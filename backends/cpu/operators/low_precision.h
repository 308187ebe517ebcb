// Fused matmuls and convolutions in low precision. Their first four inputs and their activation are those of
// FusedConv and FusedMatMul, and their weights are one matrix or one set of filters.
//
// LowPrecisionConv and LowPrecisionMatMul(x, w, bias?, addend?, scale?, x_zero?, w_zero?, accumulator_bias?,
// result_scale?) take x and w in bfloat16 and sum in float32; or take int8 less their zero points, sum in int32 from a
// `accumulator_bias` for each column, and multiply by `scale`. The rest is in float32.
// - An addend of int8 is dequantized by `addend_scale` and `addend_zero`. What it is added to is first rounded, as by
//   quantizing to the same type with `unit` and `unit_zero`.
// - The result is converted to the type `to`; to int8 by `result_scale` and the attribute `result_zero`.
//   With `calibrated`, those stand for a quantizer that tuning has added, and a kernel reports what they clip.
// Each scale, and w_zero, is one number or one for each column.
//
// Int16Conv and Int16MatMul(x, w, bias?, addend?) take and give float32. A kernel scales each row or window of x, and
// each column or filter of w, to int16: see ops/common/int16_scaling.h. Int16MatMul, BlockMatMul and HalfMatMul take
// FusedMatMul's `used_positions` too, and the inputs that go with them.
//
// BlockMatMul(x, fields, bias?, addend?, ..., scales, zero_points?) has the weights and the attributes of MatMulNBits.
//
// HalfMatMul(x, w, bias?, addend?) takes and gives float32, but its w is float16 or bfloat16. It may have `perm_b`.
// GatherColumns(w, indices) has a row for each index: that column of the matrix that a matmul with its `perm_b` reads.
#pragma once

#include "backends/common/fused/fused.h"

namespace twinrun::cpu {

enum LowPrecisionInput : uint8_t {
  kAccumulatorScale = 4,
  kDataZeroPoint,
  kWeightsZeroPoint,
  kAccumulatorBias,
  kQuantizedResultScale
};
enum BlockInput : uint8_t { kBlockScales = kFusedRowWeights + 1, kBlockZeroPoints };

/// A BlockMatMul's fields have 4 or 8 bits, and its blocks are a multiple of 8 long, up to this.
inline constexpr int64_t kLargestBlock = 256;

/// A sum of more int8 products, less their zero points, may not fit in int32.
inline constexpr int64_t kMostByteTerms = 33'000;

/// Whether tuning has added this quantizer. The model's own saturate by definition, but what this one clips is lost.
inline bool is_calibrated_quantizer(const Node& node) {
  return node.is("QuantizeLinear") && node.arithmetic == Arithmetic::int8;
}

}  // namespace twinrun::cpu
