#include "runtime/graph/graph.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/core/log.h"
#include "runtime/core/shape.h"
#include "runtime/core/watch.h"
#include "runtime/graph/graph_limits.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/reference_context.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// Values up to this size are computed as the graph is built, because later shapes depend on them.
constexpr int64_t kSmallValue = 128;

void check_count(const Node& node, std::string_view what, size_t count, Arity allowed) {
  if (std::cmp_less(count, allowed.least))
    NodeView(node).fail("has {} {}; expected at least {}", count, what, allowed.least);
  if (std::cmp_greater(count, allowed.most))
    NodeView(node).fail("has {} {}; expected at most {}", count, what, allowed.most);
}

void check_rank(const std::string& name, int rank) {
  if (rank > kMostRank) throw ModelError(message("'{}' has rank {}; the limit is {}", name, rank, kMostRank));
}

bool is_small(const Wire* wire) {
  if (wire == nullptr) return true;
  const std::optional<Shape> shape = wire->type.shape();
  return shape && element_count(*shape) <= kSmallValue;
}

void evaluate_if_small(const Node& node) {
  std::vector<const Value*> inputs;
  for (const Wire* input : node.inputs) {
    if (input != nullptr && (input->type.constant() == nullptr || !is_small(input))) return;
    inputs.push_back(input != nullptr ? &input->type.value : nullptr);
  }
  const bool already_known = node.output() != nullptr && node.output()->type.constant() != nullptr;
  if (already_known || !is_pure(node) || !std::ranges::all_of(node.outputs, is_small)) return;
  const std::vector<Value> results = evaluate(node, inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.outputs[i] != nullptr) node.outputs[i]->type = Type::of(results[i]);
  }
}

bool is_unused(const Node& node) {
  return std::ranges::all_of(node.outputs, [](const Wire* wire) { return wire == nullptr || wire->use_count() == 0; });
}

}  // namespace

void check_signature(const Node& node) {
  const OpDef& def = *node.def;
  check_count(node, "inputs", node.inputs.size() - node.capture_count, def.inputs);
  check_count(node, "outputs", node.outputs.size(), def.outputs);
  if (node.attributes.empty()) return;
  const std::vector<std::string> known = split(def.attributes, ' ');
  for (const auto& [name, value] : node.attributes) {
    if (std::ranges::find(known, name) == known.end()) {
      NodeView(node).fail("the attribute '{}' is not supported; {} takes {}", name, def.name,
                          known.empty() ? "none" : join(known));
    }
  }
}

bool is_pure(const Node& node) { return !node.def->is_random && (!node.has_subgraphs() || node.is("FusedGroup")); }

Graph Graph::clone() const {
  Graph copy(*ops_, is_subgraph_);
  std::unordered_map<const Wire*, Wire*> twins{{nullptr, nullptr}};
  twins.reserve(wires_.size());
  const auto twin = [&](const Wire* wire) {
    const auto [entry, is_new] = twins.try_emplace(wire);
    if (is_new) entry->second = &copy.wires_.emplace_back(Wire{.name = wire->name, .type = wire->type, .origin = wire});
    return entry->second;
  };
  for (const Wire* input : inputs_) copy.inputs_.push_back(twin(input));
  for (Node node : nodes_) {
    for (Wire*& wire : node.inputs) wire = twin(wire);
    for (Wire*& wire : node.outputs) wire = twin(wire);
    copy.link(std::move(node), nullptr);
  }
  for (const GraphOutput& output : outputs_) copy.add_output(output.name, twin(output.wire));
  return copy;
}

Wire* Graph::add_wire(std::string name) { return &wires_.emplace_back(std::move(name)); }

Wire* Graph::add_input(std::string name, Type type) {
  check_rank(name, type.rank());
  return inputs_.emplace_back(&wires_.emplace_back(std::move(name), std::move(type)));
}

Wire* Graph::add_constant(std::string name, const Tensor& tensor) {
  check_rank(name, static_cast<int>(tensor.shape().size()));
  return &wires_.emplace_back(std::move(name), Type::of(tensor));
}

void Graph::add_output(std::string name, Wire* wire) {
  ++wire->uses_as_output;
  outputs_.push_back({std::move(name), wire});
}

Node& Graph::add_node(Node node, const Node* before) {
  check_limits();
  check_signature(node);
  try {
    infer_outputs(node);
  } catch (const ModelError& error) {
    if (!is_subgraph_) throw;
    log_debug("left for a run to decide: {}", error.what());
  }
  return link(std::move(node), before);
}

void Graph::infer_outputs(Node& node) const {
  std::vector<const Type*> inputs;
  inputs.reserve(node.inputs.size());
  for (const Wire* input : node.inputs) inputs.push_back(input != nullptr ? &input->type : nullptr);
  ShapeContext context(node, inputs);
  context.infer();
  std::vector<Type> types = context.take_outputs();
  for (size_t i = 0; i < types.size(); ++i) {
    if (node.outputs[i] != nullptr) node.outputs[i]->type = std::move(types[i]);
  }
  evaluate_if_small(node);
}

Node& Graph::link(Node node, const Node* before) {
  const auto position = nodes_.insert(before != nullptr ? before->position.node : nodes_.end(), std::move(node));
  Node& linked = *position;
  linked.position.node = position;
  auto& uses = linked.position.uses;
  uses.clear();
  uses.reserve(linked.inputs.size());
  for (Wire* input : linked.inputs) {
    if (input != nullptr) uses.push_back(input->consumers.insert(input->consumers.end(), &linked));
  }
  for (Wire* output : linked.outputs) {
    if (output != nullptr) output->producer = &linked;
  }
  return linked;
}

void Graph::replace_output(size_t index, Wire* wire) {
  --outputs_[index].wire->uses_as_output;
  outputs_[index].wire = wire;
  ++wire->uses_as_output;
}

void Graph::replace_uses(Wire* old, Wire* replacement) {
  if (old == replacement) return;
  for (Node* consumer : old->consumers) *std::ranges::find(consumer->inputs, old) = replacement;
  replacement->consumers.splice(replacement->consumers.end(), old->consumers);
  if (old->uses_as_output == 0) return;
  replacement->uses_as_output += std::exchange(old->uses_as_output, 0);
  for (GraphOutput& output : outputs_) {
    if (output.wire == old) output.wire = replacement;
  }
}

void Graph::remove_if_unused(Node& node) {
  if (!is_unused(node)) return;
  for (std::vector<Node*> unused{&node}; !unused.empty();) {
    Node* removed = unused.back();
    unused.pop_back();
    auto use = removed->position.uses.begin();
    for (Wire* input : removed->inputs) {
      if (input == nullptr) continue;
      input->consumers.erase(*use++);
      if (input->use_count() > 0) continue;
      if (input->producer == nullptr) {
        input->type.value = {};
      } else if (is_unused(*input->producer)) {
        unused.push_back(input->producer);
      }
    }
    for (Wire* output : removed->outputs) {
      if (output != nullptr) *output = {};
    }
    nodes_.erase(removed->position.node);
  }
}

void Graph::remove_unused_nodes() {
  // Removal reaches only backwards, so the next node survives it.
  for (auto next = nodes_.begin(); next != nodes_.end();) remove_if_unused(*next++);
}

}  // namespace twinrun
