// Layers whose weights are bytes.
#include "ops/microsoft/microsoft.h"
#include "ops/quantization/quantize.h"

namespace twinrun {
namespace {

/// Sums go through float32 whatever the scales' type, as they can exceed the range of float16.
Wire* rescaled(Expansion& e, Wire* sums, Wire* a_scale, Wire* b_scale) {
  Wire* scale = e.add("Mul", {cast(e, a_scale, DType::f32), cast(e, b_scale, DType::f32)});
  return e.add("Mul", {cast(e, sums, DType::f32), scale});
}

std::vector<Wire*> expand_integer_to_float(Expansion& e) {
  enum Input : uint8_t { kA, kB, kAScale, kBScale, kAZero, kBZero, kBias };
  Wire* sums = e.add("MatMulInteger", {e.input(kA), e.input(kB), e.node().input(kAZero), e.node().input(kBZero)});
  Wire* y = cast(e, rescaled(e, sums, e.input(kAScale), e.input(kBScale)), known_dtype(e, e.input(kBScale)));
  return {plus(e, y, e.node().input(kBias))};
}

std::vector<Wire*> expand_dynamic_matmul(Expansion& e) {
  const std::vector<Wire*> a = e.add_multiple("DynamicQuantizeLinear", {e.input(0)}, 3);
  return {e.add("com.microsoft::MatMulIntegerToFloat",
                {a[0], e.input(1), a[1], e.input(2), a[2], e.node().input(3), e.node().input(4)})};
}

std::vector<Wire*> expand_gemm(Expansion& e) {
  enum Input : uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kC, kYScale, kYZero };
  const auto operand = [&](Input input, std::string_view flag) {
    expect_rank(e, e.input(input), 2);
    return e.flag_attr(flag) ? transpose(e, e.input(input), {1, 0}) : e.input(input);
  };
  Wire* sums = e.add("MatMulInteger", {operand(kA, "transA"), operand(kB, "transB"), e.input(kAZero), e.input(kBZero)});
  Wire* a_scale = times(e, e.input(kAScale), e.float_attr("alpha", 1));
  Wire* y = rescaled(e, plus(e, sums, e.node().input(kC)), a_scale, e.input(kBScale));
  return {e.has_input(kYScale) ? e.add("QuantizeLinear", {y, e.input(kYScale), e.node().input(kYZero)}) : y};
}

/// Only the weights are quantized here. ONNX Runtime also rounds the input and each hidden state to bytes.
std::vector<Wire*> expand_lstm(Expansion& e) {
  enum Input : uint8_t { kW = 1, kR, kWScale = 8, kWZero, kRScale, kRZero };
  // The weights are [directions, inputs, gates], with parameters for each direction, or each direction and gate.
  const auto weights = [&](Input bytes, Input scale, Input zero_point) {
    const auto parameter = [&](Input input) {
      return e.add("Reshape", {cast(e, e.input(input), DType::f32), e.ints({0, -1, 1})});
    };
    Wire* by_gate = transpose(e, cast(e, e.input(bytes), DType::f32), {0, 2, 1});
    return e.add("Mul", {e.add("Sub", {by_gate, parameter(zero_point)}), parameter(scale)});
  };
  std::vector<Wire*> inputs(e.node().inputs.begin(), e.node().inputs.begin() + kWScale);
  inputs[kW] = weights(kW, kWScale, kWZero);
  inputs[kR] = weights(kR, kRScale, kRZero);
  return e.add_multiple("LSTM", inputs, static_cast<int>(e.node().outputs.size()), e.node().attributes);
}

}  // namespace

void add_quantized_layer_ops(OpRegistry& ops) {
  add_microsoft_op(
      ops, {.name = "MatMulIntegerToFloat", .inputs = {4, 7}, .types = kBytes, .expand = expand_integer_to_float});
  add_microsoft_op(
      ops, {.name = "DynamicQuantizeMatMul", .inputs = {3, 5}, .types = {DType::f32}, .expand = expand_dynamic_matmul});
  add_microsoft_op(
      ops,
      {.name = "QGemm", .inputs = {6, 9}, .attributes = "alpha transA transB", .types = kBytes, .expand = expand_gemm});
  add_microsoft_op(
      ops, {.name = "DynamicQuantizeLSTM",
            .inputs = {12},
            .outputs = {1, 3},
            .attributes = "activation_alpha activation_beta activations clip direction hidden_size input_forget",
            .types = {DType::f32},
            .expand = expand_lstm});
}

}  // namespace twinrun
