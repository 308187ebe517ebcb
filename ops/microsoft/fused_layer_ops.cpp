// Activations, matmuls and convolutions that ONNX Runtime's optimizer has joined with their neighbours.
#include <numeric>

#include "ops/microsoft/microsoft.h"
#include "ops/nn/conv.h"

namespace twinrun {
namespace {

std::vector<Wire*> expand_gelu(Expansion& e, const std::string& approximation) {
  return {e.add("Gelu", {plus(e, e.input(0), e.node().input(1))}, {{"approximate", approximation}})};
}

std::vector<Wire*> expand_quick_gelu(Expansion& e) {
  Wire* x = e.input(0);
  return {e.add("Mul", {x, e.add("Sigmoid", {times(e, x, e.float_attr("alpha", 1.702))})})};
}

/// Applies the standard operator that the attribute `activation` names, if there is one.
Wire* activated(Expansion& e, Wire* x, Attributes parameters) {
  if (!e.has_attr("activation")) return x;
  e.choice_attr("activation", {"Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "ParametricSoftplus", "Relu",
                               "ScaledTanh", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  return e.add(e.string_attr("activation"), {x}, std::move(parameters));
}

std::vector<Wire*> expand_fused_conv(Expansion& e) {
  Wire* y = e.add("Conv", {e.input(0), e.input(1), e.node().input(2)}, attributes_named(e, kConvAttributes));
  y = plus(e, y, e.node().input(3));
  const std::string activation = e.string_attr("activation", "");
  const std::vector<double>& values = e.floats_attr("activation_params");
  const size_t expected = activation == "Clip" || activation == "HardSigmoid" ? 2 : activation == "LeakyRelu" ? 1 : 0;
  if (values.size() < expected) e.fail("{} needs {} activation_params, but has {}", activation, expected, values);
  if (activation == "Clip") return {e.add("Clip", {y, e.scalar_like(y, values[0]), e.scalar_like(y, values[1])})};
  Attributes parameters;
  for (size_t i = 0; i < expected; ++i) parameters.emplace_back(i == 0 ? "alpha" : "beta", values[i]);
  return {activated(e, y, std::move(parameters))};
}

std::vector<Wire*> expand_fused_gemm(Expansion& e) {
  Wire* y = e.add("Gemm", e.node().inputs, attributes_named(e, "alpha beta transA transB"));
  Attributes parameters = attributes_named(e, "activation_alpha activation_beta activation_gamma");
  for (auto& [name, value] : parameters) name.erase(0, name.find('_') + 1);
  return {activated(e, y, std::move(parameters))};
}

/// transBatch moves the first axis to just before the last, and trans then swaps the last two. A vector stays as it is.
Wire* matmul_operand(Expansion& e, int input, std::string_view trans, std::string_view trans_batch) {
  Wire* x = e.input(input);
  if (!e.flag_attr(trans) && !e.flag_attr(trans_batch)) return x;
  if (!x->type.dims) {
    const std::string from = e.flag_attr(trans_batch) ? "i...j" : "...ij";
    return e.add("Einsum", {x}, {{"equation", from + (e.flag_attr(trans) ? "->...ji" : "->...ij")}});
  }
  if (x->type.rank() < 2) return x;
  std::vector<int64_t> order(x->type.rank());
  std::iota(order.begin(), order.end(), 0);
  if (e.flag_attr(trans_batch)) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (e.flag_attr(trans)) std::reverse(order.end() - 2, order.end());
  return transpose(e, x, std::move(order));
}

std::vector<Wire*> expand_fused_matmul(Expansion& e) {
  Wire* y =
      e.add("MatMul", {matmul_operand(e, 0, "transA", "transBatchA"), matmul_operand(e, 1, "transB", "transBatchB")});
  return {times(e, y, e.float_attr("alpha", 1))};
}

}  // namespace

void add_fused_layer_ops(OpRegistry& ops) {
  const auto exact_gelu = [](Expansion& e) { return expand_gelu(e, "none"); };
  const auto tanh_gelu = [](Expansion& e) { return expand_gelu(e, "tanh"); };
  add_microsoft_op(ops, {.name = "Gelu", .types = kFloats, .expand = exact_gelu});
  add_microsoft_op(ops, {.name = "BiasGelu", .inputs = {2}, .types = kFloats, .expand = exact_gelu});
  add_microsoft_op(ops, {.name = "FastGelu", .inputs = {1, 2}, .types = kFloats, .expand = tanh_gelu});
  add_microsoft_op(ops, {.name = "QuickGelu", .attributes = "alpha", .types = kFloats, .expand = expand_quick_gelu});
  add_microsoft_op(ops,
                   {.name = "FusedConv",
                    .inputs = {2, 4},
                    .attributes = "activation activation_params auto_pad dilations group kernel_shape pads strides",
                    .types = kFloats,
                    .expand = expand_fused_conv});
  add_microsoft_op(
      ops, {.name = "FusedGemm",
            .inputs = {2, 3},
            .attributes = "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
            .types = kFloats,
            .expand = expand_fused_gemm});
  add_microsoft_op(ops, {.name = "FusedMatMul",
                         .inputs = {2},
                         .attributes = "alpha transA transB transBatchA transBatchB",
                         .types = kFloats,
                         .expand = expand_fused_matmul});
  add_microsoft_op(ops, {.name = "TransposeMatMul",
                         .inputs = {2},
                         .attributes = "alpha transA transB",
                         .types = kFloats,
                         .expand = expand_fused_matmul});
}

}  // namespace twinrun
