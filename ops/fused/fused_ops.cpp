#include "ops/fused/fused.h"

#include "ops/common/op.h"
#include "ops/math/matmul.h"
#include "ops/nn/conv.h"
#include "runtime/graph/expansion.h"

namespace twinrun {

std::optional<Activation> activation_of(const NodeView& fused) {
  if (!fused.has_attr("activation")) return std::nullopt;
  Activation activation{fused.string_attr("activation")};
  for (const auto& [name, value] : fused.node().attributes) {
    if (name.starts_with(kActivationPrefix))
      activation.attributes.emplace_back(name.substr(kActivationPrefix.size()), value);
  }
  return activation;
}

namespace {

Wire* add_epilogue(Expansion& e, Wire* y) {
  if (e.has_input(kFusedAddend)) y = e.add("Add", {y, e.input(kFusedAddend)});
  const std::optional<Activation> activation = activation_of(e);
  if (!activation) return y;
  if (activation->op != "Clip") return e.add(activation->op, {y}, activation->attributes);
  return e.add("Clip",
               {y, e.scalar_like(y, e.float_attr("activation_min")), e.scalar_like(y, e.float_attr("activation_max"))});
}

void check_addend(const ShapeContext& c, int input) {
  c.require_same_type({0, input});
  c.require_broadcasts_to(input, *c.output_type(0).dims);
}

void fused_conv_shape(ShapeContext& c) {
  conv_shape(c);
  check_addend(c, kFusedAddend);
}

Wire* expand_fused_conv(Expansion& e) {
  Attributes attributes = e.node().attributes;
  std::erase_if(attributes, [](const auto& entry) { return entry.first.starts_with("activation"); });
  return e.add("Conv", {e.input(0), e.input(1), e.node().input(kFusedBias)}, std::move(attributes));
}

Dims permuted(const ShapeContext& c, Dims dims, std::string_view attribute) {
  if (!c.has_attr(attribute)) return dims;
  if (c.ints_attr(attribute).size() != dims.size())
    c.fail("{} is {}, for the shape {}", attribute, c.ints_attr(attribute), dims);
  Dims result;
  for (int axis : c.axes(c.ints_attr(attribute), static_cast<int>(dims.size()))) result.push_back(dims[axis]);
  return result;
}

void fused_matmul_shape(ShapeContext& c) {
  c.require_same_type({0, 1});
  c.set_dims(0, permuted(c, matmul_dims(c, permuted(c, c.dims(0), "perm_a"), permuted(c, c.dims(1), "perm_b")),
                         "perm_result"));
  check_addend(c, kFusedBias);
  check_addend(c, kFusedAddend);
}

double fused_matmul_flops(const ShapeContext& c) {
  const int64_t depth = permuted(c, c.dims(0), "perm_a").back().number();
  return 2.0 * static_cast<double>(element_count(c.output_shape())) * static_cast<double>(depth);
}

Wire* expand_fused_matmul(Expansion& e) {
  const auto transposed_by = [&](Wire* wire, std::string_view attribute) {
    return e.has_attr(attribute) ? e.add("Transpose", {wire}, {{"perm", e.ints_attr(attribute)}}) : wire;
  };
  Wire* y = e.add("MatMul", {transposed_by(e.input(0), "perm_a"), transposed_by(e.input(1), "perm_b")});
  if (e.has_attr("alpha")) y = e.add("Mul", {y, e.scalar_like(y, e.float_attr("alpha"))});
  y = transposed_by(y, "perm_result");
  return e.has_input(kFusedBias) ? e.add("Add", {y, e.input(kFusedBias)}) : y;
}

/// The reference of a fused operator is its decomposition, run node by node.
void add_fused(OpRegistry& ops, OpDef def, Wire* (*expand_core)(Expansion&)) {
  def.domain = kTwinrunDomain;
  def.inputs = {2, 4};
  def.types = kFloats;
  def.reference = [&ops, expand_core](ReferenceContext& c) {
    Graph graph(ops);
    Node node = c.node();
    for (int i = 0; i < c.input_count(); ++i)
      node.inputs[i] = c.has_input(i) ? graph.add_constant(c.input_name(i), c.input(i)) : nullptr;
    Expansion expansion(graph, node, nullptr);
    const Wire* result = add_epilogue(expansion, expand_core(expansion));
    for (const Node& part : graph.nodes()) {
      std::vector<const Value*> inputs;
      inputs.reserve(part.inputs.size());
      for (const Wire* input : part.inputs) inputs.push_back(input != nullptr ? &input->type.value : nullptr);
      part.output()->type.value = evaluate(part, inputs).front();
    }
    c.set_output(0, result->type.value);
  };
  ops.add(std::move(def));
}

}  // namespace

void add_fused_ops(OpRegistry& ops) {
  static const std::string activation =
      " activation activation_alpha activation_beta activation_min activation_max activation_approximate";
  static const std::string conv = std::string(kConvAttributes) + activation,
                           matmul = "alpha perm_a perm_b perm_result" + activation;
  add_fused(ops,
            {.name = "FusedConv",
             .attributes = conv,
             .shape = fused_conv_shape,
             .flops = [](const ShapeContext& c) { return convolution_flops(c, 1); }},
            expand_fused_conv);
  add_fused(ops,
            {.name = "FusedMatMul", .attributes = matmul, .shape = fused_matmul_shape, .flops = fused_matmul_flops},
            expand_fused_matmul);
}

}  // namespace twinrun
