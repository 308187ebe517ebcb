#include "backends/cpu/operators/low_precision.h"

#include "backends/common/fused/decomposed.h"
#include "ops/common/wiring.h"
#include "ops/math/matmul.h"
#include "ops/nn/conv.h"
#include "ops/quantization/quantize.h"

namespace twinrun::cpu {
namespace {

void low_precision_shape(ShapeContext& c) {
  c.set_dtype(0, c.dtype_attr("to", DType::f32));
  const bool convolves = c.node().op().ends_with("Conv");
  if (convolves) {
    describe_convolution(c, 1);
    c.require_dims(kFusedBias, {c.dims(1)[0]});
  } else {
    c.set_dims(0, matmul_dims(c, c.dims(0), c.dims(1)));
    c.require_broadcasts_to(kFusedBias, *c.output_type(0).dims);
  }
  c.require_dims(kAccumulatorBias, {c.dims(1)[convolves ? 0 : 1]});
  c.require_broadcasts_to(kFusedAddend, *c.output_type(0).dims);
}

Wire* expand_low_precision(Expansion& e) {
  const Node& node = e.node();
  const bool convolves = node.op().ends_with("Conv");
  const auto by_column = [&](Wire* row) {
    if (!convolves || row == nullptr) return row;
    Shape shape(e.input(0)->type.rank() - 1, 1);
    shape[0] = -1;
    return e.add("Reshape", {row, e.ints(shape)});
  };
  const auto number = [&](DType dtype, const char* name) {
    return e.constant(
        tensor_from(dtype, {}, {dtype == DType::f32 ? e.float_attr(name) : static_cast<double>(e.int_attr(name))}));
  };
  const Attributes window = attributes_named(e, kConvAttributes);

  Wire* y = nullptr;
  if (is_float(e.input(0)->type.dtype)) {
    y = e.add(convolves ? "Conv" : "MatMul", {cast(e, e.input(0), DType::f32), cast(e, e.input(1), DType::f32)},
              window);
  } else {
    y = e.add(convolves ? "ConvInteger" : "MatMulInteger",
              {e.input(0), e.input(1), node.input(kDataZeroPoint), node.input(kWeightsZeroPoint)}, window);
    y = plus(e, y, by_column(node.input(kAccumulatorBias)));
    y = e.add("Mul", {cast(e, y, DType::f32), by_column(e.input(kAccumulatorScale))});
  }
  y = plus(e, y, by_column(node.input(kFusedBias)));

  Wire* addend = node.input(kFusedAddend);
  if (addend != nullptr && kBytes.contains(addend->type.dtype)) {
    Wire *unit = number(DType::f32, "unit"), *zero = number(addend->type.dtype, "unit_zero");
    y = e.add("DequantizeLinear", {e.add("QuantizeLinear", {y, unit, zero}), unit, zero});
    addend = e.add("DequantizeLinear",
                   {addend, number(DType::f32, "addend_scale"), number(addend->type.dtype, "addend_zero")});
  }
  y = add_fused_activation(e, plus(e, y, addend));

  const DType to = e.dtype_attr("to", DType::f32);
  if (!kBytes.contains(to)) return cast(e, y, to);
  Wire* steps = e.add("Div", {y, by_column(e.input(kQuantizedResultScale))});
  return e.add("QuantizeLinear", {steps, e.scalar_like(y, 1), number(to, "result_zero")});
}

void block_shape(ShapeContext& c) {
  c.set_dims(0, matmul_dims(c, c.dims(0), {c.int_attr("K"), c.int_attr("N")}));
  for (int addend : {kFusedBias, kFusedAddend}) c.require_broadcasts_to(addend, *c.output_type(0).dims);
}

Wire* expand_block(Expansion& e) {
  const Node& node = e.node();
  Wire* weights = e.add("twinrun::DequantizeNBits", {e.input(1), e.input(kBlockScales), node.input(kBlockZeroPoints)},
                        attributes_named(e, "K N bits block_size"));
  Wire* y = e.add("MatMul", {e.input(0), weights});
  return add_fused_activation(e, plus(e, plus(e, y, node.input(kFusedBias)), node.input(kFusedAddend)));
}

Dims matrix_dims(const ShapeContext& c, int input) {
  const Dims& stored = c.dims(input);
  return c.has_attr("perm_b") ? Dims{stored[1], stored[0]} : stored;
}

void half_shape(ShapeContext& c) {
  c.set_dims(0, matmul_dims(c, c.dims(0), matrix_dims(c, 1)));
  for (int addend : {kFusedBias, kFusedAddend}) c.require_broadcasts_to(addend, *c.output_type(0).dims);
}

Wire* expand_half(Expansion& e) {
  std::vector<Wire*> inputs = e.node().inputs;
  inputs[1] = cast(e, inputs[1], DType::f32);
  return e.add("twinrun::FusedMatMul", std::move(inputs), e.node().attributes);
}

void columns_shape(ShapeContext& c) {
  c.require_type(1, kIndices);
  Dims dims = c.dims(1);
  dims.push_back(matrix_dims(c, 0)[0]);
  c.set_dims(0, std::move(dims));
}

Wire* expand_columns(Expansion& e) {
  return e.add("Gather", {e.has_attr("perm_b") ? e.input(0) : transpose(e, e.input(0), {1, 0}), e.input(1)});
}

}  // namespace

void add_low_precision_ops(OpRegistry& ops) {
  static const std::string matmul = message("to result_zero calibrated unit unit_zero addend_scale addend_zero{}",
                                            kActivationAttributes),
                           conv = message("{} {}", kConvAttributes, matmul),
                           block = message("K N accuracy_level bits block_size{}{}", kActivationAttributes,
                                           kUsedRowsAttributes);
  static const std::string int16_matmul = message("{}{}", kActivationAttributes.substr(1), kUsedRowsAttributes),
                           int16_conv = message("{}{}", kConvAttributes, kActivationAttributes);
  const auto add = [&](std::string_view name, int most_inputs, std::string_view attributes, TypeSet types) {
    OpDef def{.name = name,
              .inputs = {2, most_inputs},
              .attributes = attributes,
              .types = types,
              .shape = low_precision_shape,
              .flops = matmul_flops};
    if (name.ends_with("Conv")) def.flops = [](const ShapeContext& c) { return convolution_flops(c, 1); };
    add_decomposed(ops, def, expand_low_precision);
  };
  add("LowPrecisionMatMul", kQuantizedResultScale + 1, matmul, kBytes | TypeSet{DType::bf16});
  add("LowPrecisionConv", kQuantizedResultScale + 1, conv, kBytes | TypeSet{DType::bf16});
  add("Int16MatMul", kFusedRowWeights + 1, int16_matmul, {DType::f32});
  add("Int16Conv", kFusedAddend + 1, int16_conv, {DType::f32});
  add_decomposed(ops,
                 {.name = "BlockMatMul",
                  .inputs = {kBlockScales + 1, kBlockZeroPoints + 1},
                  .attributes = block,
                  .shape = block_shape,
                  .flops = matmul_flops},
                 expand_block);
  static const std::string half = message("perm_b{}{}", kActivationAttributes, kUsedRowsAttributes);
  add_decomposed(ops,
                 {.name = "HalfMatMul",
                  .inputs = {2, kFusedRowWeights + 1},
                  .attributes = half,
                  .shape = half_shape,
                  .flops = matmul_flops},
                 expand_half);
  add_decomposed(ops, {.name = "GatherColumns", .inputs = {2}, .attributes = "perm_b", .shape = columns_shape},
                 expand_columns);
}

}  // namespace twinrun::cpu
