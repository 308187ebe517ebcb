#include "backends/cpu/rewrites/rewrites.h"

#include "backends/cpu/unary_function.h"
#include "ops/fused/fused.h"
#include "runtime/core/elements.h"

namespace twinrun::cpu {

namespace {

RewritePass joined(std::initializer_list<RewritePass> parts) {
  RewritePass pass;
  for (const RewritePass& part : parts) pass.insert(pass.end(), part.begin(), part.end());
  return pass;
}

/// Such as an embedding table that also scores the words. Packing transposes it faster, and with no copy in between.
bool transposes_large_weights(const Node& node) {
  constexpr int64_t kLeastElements = 1 << 16;
  const Wire* result = node.output();
  const auto is_product = [&](const Node* reader) {
    return reader->is("MatMul") && reader->input(0) != result && reader->input(0)->type.rank() >= 2 &&
           !reader->input(0)->is_constant();
  };
  return node.is("Transpose") && node.input(0)->is_constant() && is_float32(result) && result->type.rank() == 2 &&
         node.input(0)->type.constant()->size() >= kLeastElements && result->use_count() == 1 &&
         result->uses_as_output == 0 && is_product(result->consumers.front());
}

bool is_read_as_stored(const Node& node) { return dequantizes_weights(node) || transposes_large_weights(node); }

}  // namespace

std::vector<RewritePass> rewrite_passes(const HasKernel& has_kernel, const Precisions& precisions) {
  return {joined({simplifications(has_kernel, is_read_as_stored), slice_simplifications(), {half_widening()}}),
          // Compound operators come before fusions, which would take their first and last nodes away.
          compound_operators(),
          joined({quantized_products(), conv_fusions(), matmul_fusions(), {activation_fusion()}}),
          // The rest take fused nodes as they finally are. Weights that are still quantized have found no kernel.
          {constant_folding(transposes_large_weights), attention_fusion()},
          {precision_lowering(precisions), duplicate_merging()},
          joined({narrowing_fusions(), {activation_fusion(), conv_pair_fusion()}}),
          {shared_packing()},
          {chain_fusion()}};
}

bool has_any(const Node& node, std::initializer_list<const char*> attributes) {
  return std::ranges::any_of(attributes, [&](const char* name) { return node.attribute(name) != nullptr; });
}

std::optional<double> scalar_beside(const Wire* constant, const Wire* other) {
  const Tensor* tensor = constant->type.constant();
  if (tensor == nullptr || tensor->size() != 1 || tensor->rank() > std::max(0, other->type.rank())) return std::nullopt;
  return get_double(*tensor, 0);
}

void set_attribute(Attributes& attributes, const std::string& name, Attribute value) {
  std::erase_if(attributes, [&](const auto& entry) { return entry.first == name; });
  attributes.emplace_back(name, std::move(value));
}

FusedNode::FusedNode(const Node& node)
    : op(message("twinrun::{}{}", node.is("Conv") || node.is("MatMul") ? "Fused" : "", node.op())),
      inputs(node.inputs),
      attributes(node.attributes) {
  inputs.resize(std::max<size_t>(inputs.size(), kFusedAddend + 1));
}

Wire* FusedNode::add_to(Patch& patch) const { return patch.add(op, inputs, attributes); }

Rewrite activation_fusion() {
  using namespace pattern;
  Rewrite rewrite{.name = "fuse-activation"};
  for (std::string_view activation :
       {"Relu", "Clip", "LeakyRelu", "Gelu", "HardSigmoid", "HardSwish", "Swish", "Sigmoid", "Tanh"}) {
    for (std::string_view core :
         {"Conv", "FusedConv", "MatMul", "FusedMatMul", "NarrowConv", "NarrowMatMul", "BlockMatMul"})
      rewrite.patterns.push_back(op(activation, {op(core).as("y")}));
  }
  rewrite.apply = [](Patch& p) -> Outcome {
    if (!is_float32(p["y"])) return decline("it is not float32");
    if (NodeView(p.producer("y")).has_attr("activation")) return decline("there is an activation already");
    const std::optional<simd::UnaryFunction> function = unary_function_of(p.node());
    if (!function) return decline("its bounds are not constant numbers");
    FusedNode fused(p.producer("y"));
    fused.attributes.emplace_back("activation", std::string(p.node().op()));
    const Attributes bounds{{"min", double{function->alpha}}, {"max", double{function->beta}}};
    for (const auto& [name, value] : p.node().is("Clip") ? bounds : p.node().attributes) {
      if (name != "consumed_inputs") fused.attributes.emplace_back(std::string(kActivationPrefix) + name, value);
    }
    return fused.add_to(p);
  };
  return rewrite;
}

}  // namespace twinrun::cpu
