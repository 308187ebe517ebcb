// Weights as bitsandbytes stores them: four bits that index a table, and a scale for each block.
#include <array>

#include "ops/common/error_rules.h"
#include "ops/common/matrix.h"
#include "ops/math/matmul.h"
#include "ops/microsoft/microsoft.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

using Levels = std::array<float, 16>;
/// A sign, two bits of exponent and one of mantissa, over the largest such number.
constexpr Levels kFp4{0, 1.0F / 192,  2.0F / 3,  1,  1.0F / 3,  0.5F,  1.0F / 6,  0.25F,
                      0, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F};
/// NormalFloat: the quantiles of a normal distribution.
constexpr Levels kNf4{-1.0F,         -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
                      -0.091050036F, 0.0F,         0.079580300F, 0.16093020F,  0.24611230F,  0.33791524F,
                      0.44070983F,   0.56261700F,  0.72295684F,  1.0F};

/// The weights are stored as [N, K]. This is their shape as the right operand.
Shape operand_shape(const NodeView& node) {
  const int64_t n = node.int_attr("N"), k = node.int_attr("K");
  if (n < 0 || k < 0) node.fail("N is {} and K is {}; neither can be negative", n, k);
  return node.flag_attr("transB", true) ? Shape{k, n} : Shape{n, k};
}

/// The scales follow input `codes`.
void check_bnb4_weights(const ShapeContext& c, int codes) {
  const int64_t count = element_count(operand_shape(c)), block = c.int_attr("block_size");
  const int64_t table = c.int_attr("quant_type");
  if (block < 1) c.fail("block_size is {}; expected a positive number", block);
  if (table != 0 && table != 1) c.fail("quant_type is {}; expected 0 for FP4, or 1 for NF4", table);
  c.require_type(codes, {DType::u8});
  c.require_type(codes + 1, kFloats);
  for (const auto& [input, expected] : {std::pair{codes, ceil_div(count, 2)}, {codes + 1, ceil_div(count, block)}}) {
    if (product(c.dims(input)).conflicts_with(expected))
      c.fail("'{}' has shape {}; expected {} elements", c.input_name(input), c.dims(input), expected);
  }
}

/// Blocks run on from one row to the next, and the first code of a byte is in its high bits.
std::vector<double> bnb4_dequantized(const ShapeContext& c, int codes) {
  const int64_t n = c.int_attr("N"), k = c.int_attr("K"), block = c.int_attr("block_size");
  const Levels& levels = c.int_attr("quant_type") == 0 ? kFp4 : kNf4;
  const std::span<const uint8_t> bytes = c.input(codes).values<uint8_t>();
  const std::vector<double> scales = c.doubles(codes + 1);
  const bool transposes = c.flag_attr("transB", true);
  std::vector<double> weights = working_space<double>(n, k);
  for (int64_t i = 0; i < n * k; ++i) {
    const int code = i % 2 == 0 ? bytes[i / 2] >> 4 : bytes[i / 2] & 15;
    weights[transposes ? i % k * n + i / k : i] = levels[code] * scales[i / block];
  }
  return weights;
}

void bnb4_dequantize_shape(ShapeContext& c) {
  c.set_type(0, Type::tensor(c.type(1).dtype, to_dims(operand_shape(c))));
  check_bnb4_weights(c, 0);
}

void bnb4_matmul_shape(ShapeContext& c) {
  c.require_same_type({0, 2});
  c.set_dims(0, matmul_dims(c, c.dims(0), to_dims(operand_shape(c))));
  check_bnb4_weights(c, 1);
}

void bnb4_matmul_reference(ReferenceContext& c) {
  c.store(0, matmul(c.doubles(0), c.shape(0), bnb4_dequantized(c, 1), operand_shape(c)));
}

void bnb4_matmul_error(ErrorContext& c) {
  if (!c.is_exact_from(1)) return c.use_coarse_rule();
  bound_matmul(c, c.bounded(0), {tensor_from(c.dtype(0), operand_shape(c), bnb4_dequantized(c, 1))}, {});
}

std::vector<Wire*> expand_bnb4_matmul(Expansion& e) {
  // Once a backend has widened the node, it must not have rounded the weights to 16 bits on the way.
  if (bit_width(known_dtype(e, e.input(0))) < 32) e.fail("its weights would be rounded to {}", e.input(0)->type.dtype);
  Wire* weights = e.add("twinrun::DequantizeBnb4", {e.input(1), e.input(2)},
                        attributes_named(e, "K N block_size quant_type transB"));
  return {e.add("MatMul", {e.input(0), weights})};
}

}  // namespace

void add_bnb4_ops(OpRegistry& ops) {
  ops.add({.name = "DequantizeBnb4",
           .domain = kTwinrunDomain,
           .inputs = {2},
           .attributes = "K N block_size quant_type transB",
           .types = {DType::u8},
           .shape = bnb4_dequantize_shape,
           .reference = [](ReferenceContext& c) { c.store(0, bnb4_dequantized(c, 0)); },
           .error = rounds_once});
  // training_mode does not change the result.
  add_microsoft_op(ops, {.name = "MatMulBnb4",
                         .inputs = {3},
                         .attributes = "K N block_size quant_type training_mode transB",
                         .types = kFloats,
                         .shape = bnb4_matmul_shape,
                         .reference = bnb4_matmul_reference,
                         .error = bnb4_matmul_error,
                         .flops = matmul_flops,
                         .expand = expand_bnb4_matmul});
}

}  // namespace twinrun
