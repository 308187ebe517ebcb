#include "runtime/graph/expansion.h"

#include <algorithm>

#include "runtime/core/elements.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

Wire* Expansion::input(int index) const {
  if (!has_input(index)) fail("input {} is missing", index);
  return node().inputs[index];
}

Wire* Expansion::add(std::string_view op, std::vector<Wire*> inputs, Attributes attributes) {
  return add_multiple(op, std::move(inputs), 1, std::move(attributes))[0];
}

std::vector<Wire*> Expansion::add_multiple(std::string_view op, std::vector<Wire*> inputs, int output_count,
                                           Attributes attributes) {
  const size_t colons = op.find("::");
  const bool standard = colons == std::string_view::npos;
  const OpDef* def =
      graph_->ops().find(standard ? "" : op.substr(0, colons), standard ? op : op.substr(colons + 2), kNewestOpset);
  if (def == nullptr || def->standard_body) fail("needs the operator {}, which has no kernel", op);
  return add_node({.def = def, .opset = kNewestOpset, .inputs = std::move(inputs), .attributes = std::move(attributes)},
                  output_count);
}

std::vector<Wire*> Expansion::add_like(const Node& model, std::vector<Wire*> inputs) {
  Node node = model;
  node.inputs = std::move(inputs);
  for (Wire*& output : node.outputs) output = output != nullptr ? graph_->add_wire() : nullptr;
  return add_node(std::move(node), 0);
}

std::vector<Wire*> Expansion::add_node(Node node, int output_count) {
  while (!node.inputs.empty() && node.inputs.back() == nullptr) node.inputs.pop_back();
  for (int i = 0; i < output_count; ++i) node.outputs.push_back(graph_->add_wire());
  node.sources = sources_;
  node.rewrites = rewrites_;
  node.arithmetic = arithmetic_;
  return add_or_expand(*graph_, std::move(node), before_);
}

Wire* Expansion::constant(const Tensor& tensor) { return graph_->add_constant({}, tensor); }

Wire* Expansion::ints(const std::vector<int64_t>& values) { return constant(Tensor::of({std::ssize(values)}, values)); }

Wire* Expansion::scalar_like(Wire* like, double value) {
  if (like->type.dtype != DType::undefined) return constant(tensor_from(like->type.dtype, {}, {value}));
  return add("CastLike", {constant(tensor_from(DType::f64, {}, {value})), like});
}

void Expansion::absorb(const Node& other) {
  arithmetic_ = std::max(arithmetic_, other.arithmetic);
  sources_.insert(sources_.end(), other.sources.begin(), other.sources.end());
  std::ranges::sort(sources_, {}, &SourceNode::id);
  sources_.erase(std::ranges::unique(sources_, {}, &SourceNode::id).begin(), sources_.end());
  rewrites_.insert(rewrites_.end(), other.rewrites.begin(), other.rewrites.end());
  std::ranges::sort(rewrites_);
  rewrites_.erase(std::ranges::unique(rewrites_).begin(), rewrites_.end());
}

std::vector<Wire*> expand(Expansion& expansion) {
  const Node& node = expansion.node();
  std::vector<Wire*> results;
  try {
    results = node.def->expand(expansion);
  } catch (...) {
    rethrow_at(node);
  }
  results.resize(node.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.outputs[i] == nullptr) results[i] = nullptr;
    if (node.outputs[i] != nullptr && results[i] == nullptr) expansion.fail("output {} is not supported", i);
  }
  return results;
}

std::vector<Wire*> add_or_expand(Graph& graph, Node node, const Node* before) {
  if (node.def->reference) return graph.add_node(std::move(node), before).outputs;
  check_signature(node);
  Expansion expansion(graph, node, before);
  if (const Wire* typed = node.input(node.def->typed_input)) {
    const DType dtype = typed->type.dtype;
    if (dtype != DType::undefined && !node.def->types.contains(dtype)) {
      expansion.fail("'{}' is {}; expected {}", typed->name, dtype, node.def->types);
    }
  }
  std::vector<Wire*> results = expand(expansion);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] != nullptr && results[i]->name.empty()) results[i]->name = node.outputs[i]->name;
  }
  return results;
}

}  // namespace twinrun
