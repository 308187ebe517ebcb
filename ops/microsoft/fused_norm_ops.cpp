// Normalizations that are joined with the sum in front of them.
#include "ops/microsoft/microsoft.h"

namespace twinrun {
namespace {

constexpr double kBertEpsilon = 1e-12;

Wire* zeros(Expansion& e, DType dtype, Wire* shape) {
  return e.add("ConstantOfShape", {shape}, {{"value", Tensor(dtype, {1})}});
}

/// The factor by which RMSNormalization multiplies, for which that has no output.
Wire* inverse_rms(Expansion& e, Wire* x, int64_t axis, double epsilon, DType dtype) {
  Wire* end = axis < 0 ? e.ints({0}) : size_of(e, e.add("Shape", {x}), 0);
  Wire* axes = plus(e, positions_below(e, e.add("Sub", {end, e.ints({axis})})), e.ints({axis}));
  x = cast(e, x, dtype);
  Wire* mean_square = e.add("ReduceMean", {e.add("Mul", {x, x}), axes});
  return e.add("Reciprocal", {e.add("Sqrt", {plus(e, mean_square, e.scalar_like(x, epsilon))})});
}

std::vector<Wire*> expand_simplified(Expansion& e) {
  Wire* y = e.add("RMSNormalization", e.node().inputs, e.node().attributes);
  if (!e.has_output(1)) return {y};
  const DType dtype = e.dtype_attr("stash_type", DType::f32);
  return {y, inverse_rms(e, e.input(0), e.int_attr("axis", -1), e.float_attr("epsilon", 1e-5), dtype)};
}

/// The bias goes first, where it can join the matmul that usually comes before.
Wire* skip_sum(Expansion& e, int bias) { return plus(e, plus(e, e.input(0), e.node().input(bias)), e.input(1)); }

std::vector<Wire*> expand_skip(Expansion& e) {
  Wire* sum = skip_sum(e, 4);
  std::vector<Wire*> outputs =
      e.add_multiple("LayerNormalization", {sum, e.input(2), e.node().input(3)},
                     e.has_output(1) || e.has_output(2) ? 3 : 1, {{"epsilon", e.float_attr("epsilon", kBertEpsilon)}});
  outputs.resize(3);
  outputs.push_back(sum);
  return outputs;
}

std::vector<Wire*> expand_skip_simplified(Expansion& e) {
  Wire* sum = skip_sum(e, 3);
  const double epsilon = e.float_attr("epsilon", kBertEpsilon);
  Wire* y = e.add("RMSNormalization", {sum, e.input(2)}, {{"epsilon", epsilon}});
  if (!e.has_output(1) && !e.has_output(2)) return {y, nullptr, nullptr, sum};
  Wire* factor = inverse_rms(e, sum, -1, epsilon, DType::f32);
  return {y, zeros(e, DType::f32, e.add("Shape", {factor})), factor, sum};
}

/// The quantized form has no position ids. After the mask come scales, then zero points, for the words to beta.
std::vector<Wire*> expand_embed(Expansion& e, bool is_quantized) {
  enum Input : uint8_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask, kPositionIds };
  constexpr int kFirstScale = 8, kFirstZeroPoint = 13;
  const auto real = [&](Input source, Wire* x) {
    if (!is_quantized) return x;
    return e.add("DequantizeLinear",
                 {x, e.input(kFirstScale + source - kWords), e.input(kFirstZeroPoint + source - kWords)});
  };
  Wire* ids = e.input(kIds);
  expect_rank(e, ids, 2);
  const auto rows = [&](Input table, Wire* indices) {
    expect_rank(e, e.input(table), 2);
    return real(table, e.add("Gather", {e.input(table), indices}));
  };
  Wire* position_ids =
      !is_quantized && e.has_input(kPositionIds) ? e.input(kPositionIds) : positions_below(e, size_of(e, ids, 1));
  Wire* sum = rows(kWords, ids);
  sum = plus(e, sum, rows(kPositions, position_ids));
  if (e.has_input(kSegmentIds)) sum = plus(e, sum, rows(kSegments, e.input(kSegmentIds)));
  Wire* y = e.add("LayerNormalization", {sum, real(kGamma, e.input(kGamma)), real(kBeta, e.input(kBeta))},
                  {{"epsilon", e.float_attr("epsilon", kBertEpsilon)}});
  if (!e.has_output(1)) return {y, nullptr, sum};
  if (!e.has_input(kMask)) return {y, zeros(e, DType::i32, size_of(e, ids, 0)), sum};
  Wire* kept = cast(e, e.add("Equal", {e.input(kMask), e.scalar_like(e.input(kMask), 1)}), DType::i32);
  return {y, e.add("ReduceSum", {kept, e.ints({1})}, {{"keepdims", int64_t{0}}}), sum};
}

}  // namespace

void add_fused_norm_ops(OpRegistry& ops) {
  // ONNX Runtime puts this one in the standard's domain.
  ops.add({.name = "SimplifiedLayerNormalization",
           .inputs = {2},
           .outputs = {1, 2},
           .attributes = "axis epsilon stash_type",
           .types = kFloats,
           .expand = expand_simplified});
  add_microsoft_op(ops, {.name = "SkipLayerNormalization",
                         .inputs = {3, 5},
                         .outputs = {1, 4},
                         .attributes = "epsilon",
                         .types = kFloats,
                         .expand = expand_skip});
  add_microsoft_op(ops, {.name = "SkipSimplifiedLayerNormalization",
                         .inputs = {3, 4},
                         .outputs = {1, 4},
                         .attributes = "epsilon",
                         .types = kFloats,
                         .expand = expand_skip_simplified});
  // mask_index_type only announces whether the node has output 1.
  add_microsoft_op(ops, {.name = "EmbedLayerNormalization",
                         .inputs = {7, 9},
                         .outputs = {1, 3},
                         .attributes = "epsilon mask_index_type",
                         .types = kIndices,
                         .expand = [](Expansion& e) { return expand_embed(e, false); }});
  add_microsoft_op(ops, {.name = "QEmbedLayerNormalization",
                         .inputs = {18},
                         .outputs = {1, 2},
                         .attributes = "epsilon",
                         .types = kIndices,
                         .expand = [](Expansion& e) { return expand_embed(e, true); }});
}

}  // namespace twinrun
