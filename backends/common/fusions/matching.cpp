#include "backends/common/fusions/matching.h"

#include "backends/common/fused/fused.h"
#include "runtime/core/elements.h"

namespace twinrun {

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

bool is_transposed(const Node& matmul, int operand) {
  return NodeView(matmul).ints_attr(operand == 0 ? "perm_a" : "perm_b") == Shape{1, 0};
}

// The length is checked here too, since inference may have left that to a run.
bool is_per_channel_or_absent(const Wire* wire, const Node& conv) {
  if (wire == nullptr) return true;
  const Tensor* constant = wire->type.constant();
  return constant != nullptr && constant->shape() == Shape{conv.input(1)->type.constant()->shape()[0]};
}

}  // namespace twinrun
