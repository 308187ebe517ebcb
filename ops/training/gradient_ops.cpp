// Reverse-mode differentiation of the nodes that have been loaded before the Gradient node.
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ops/common/op.h"
#include "ops/training/derivatives.h"
#include "ops/training/domain.h"

namespace twinrun {
namespace {

using Wires = std::unordered_set<const Wire*>;

Wire* wire_named(const Expansion& e, const std::string& name) {
  const auto find = [&](const std::vector<Wire*>& wires) {
    const auto found = std::ranges::find_if(wires, [&](const Wire* wire) { return wire && wire->name == name; });
    return found == wires.end() ? nullptr : *found;
  };
  if (Wire* input = find(e.graph().inputs())) return input;
  for (const Node& node : e.graph().nodes()) {
    if (Wire* output = find(node.outputs)) return output;
    if (Wire* constant = find(node.inputs)) return constant;
  }
  if (Wire* unused = find(e.node().inputs)) return unused;
  e.fail("it names '{}', which no node before it reads or writes", name);
}

bool touches(const std::vector<Wire*>& wires, const Wires& set) {
  return std::ranges::any_of(wires, [&](const Wire* wire) { return wire != nullptr && set.contains(wire); });
}

/// In running order, the nodes that `y` needs when the `independent` wires are given.
std::vector<const Node*> nodes_behind(const Graph& graph, const Wire* y, const Wires& independent) {
  Wires needed;
  const auto need = [&](const Wire* wire) {
    if (!independent.contains(wire)) needed.insert(wire);
  };
  need(y);
  std::vector<const Node*> nodes;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!touches(node.outputs, needed)) continue;
    nodes.push_back(&node);
    std::ranges::for_each(node.inputs, need);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

/// A function of some wires, taken at the values that the Gradient node is given for them.
class Differentiation {
 public:
  explicit Differentiation(Expansion& e) : e_(e) {
    std::vector<std::string> names = e.strings_attr("xs");
    const size_t x_count = names.size(), inputs = e.node().inputs.size(), outputs = e.node().outputs.size();
    names.insert(names.end(), e.strings_attr("zs").begin(), e.strings_attr("zs").end());
    if (inputs != names.size() || outputs > x_count) {
      e.fail("has {} inputs and {} outputs; expected {} and {}", inputs, outputs, names.size(), x_count);
    }
    Wires independent;
    for (int i = 0; i < std::ssize(names); ++i) {
      const Wire* wire = wire_named(e, names[i]);
      if (!independent.insert(wire).second) e.fail("it names '{}' twice", names[i]);
      values_[wire] = e.input(i);
      if (std::cmp_less(i, x_count)) xs_.push_back(wire);
      if (e.has_output(i)) vary(wire);
    }
    y_ = wire_named(e, e.string_attr("y"));
    nodes_ = nodes_behind(e.graph(), y_, independent);
  }

  /// The gradients of the sum of the elements of y.
  std::vector<Wire*> run() {
    for (const Node* node : nodes_) forward(*node);
    if (varying_.contains(y_)) gradients_[y_] = add_filled_like(e_, value_of(y_), 1);
    for (size_t i = nodes_.size(); i-- > 0;) backward(*nodes_[i], replayed_[i]);
    std::vector<Wire*> results;
    for (int i = 0; i < std::ssize(xs_); ++i) {
      Wire* gradient = gradients_[xs_[i]];
      if (gradient == nullptr && e_.has_output(i)) gradient = add_filled_like(e_, e_.input(i), 0);
      // Two gradients may be one wire, and each output needs its own name.
      results.push_back(gradient != nullptr ? e_.add("Identity", {gradient}) : nullptr);
    }
    return results;
  }

 private:
  static bool is_differentiable(const Wire* wire) {
    return wire != nullptr && (wire->type.dtype == DType::undefined || is_float(wire->type.dtype));
  }

  void vary(const Wire* x) {
    if (!is_differentiable(x)) e_.fail("'{}' is {}; expected floats", x->name, x->type.dtype);
    varying_.insert(x);
  }

  Wire* value_of(Wire* wire) const {
    const auto found = values_.find(wire);
    return found == values_.end() ? wire : found->second;
  }

  /// Computes the node again if any of its inputs is given another value.
  void forward(const Node& node) {
    Node& replayed = replayed_.emplace_back(node);
    for (Wire*& input : replayed.inputs) input = value_of(input);
    if (replayed.inputs != node.inputs) replayed.outputs = e_.add_like(node, replayed.inputs);
    const bool varies = !node.def->reads_only_shapes && touches(node.inputs, varying_);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const bool is_computed = values_.emplace(node.outputs[i], replayed.outputs[i]).second;
      if (is_computed && varies && is_differentiable(node.outputs[i])) varying_.insert(node.outputs[i]);
    }
  }

  void backward(const Node& node, const Node& replayed) {
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      Wire* gradient = gradients_[node.outputs[output]];
      if (gradient == nullptr || std::ranges::count(xs_, node.outputs[output]) > 0) continue;
      if (output > 0) e_.fail("it cannot differentiate {}", node.label());
      for (int input = 0; input < std::ssize(node.inputs); ++input) {
        if (!varying_.contains(node.inputs[input])) continue;
        Wire* share = add_input_gradient(e_, replayed, input, gradient);
        Wire*& total = gradients_[node.inputs[input]];
        if (share != nullptr) total = total == nullptr ? share : e_.add("Add", {total, share});
      }
    }
  }

  Expansion& e_;
  std::vector<const Wire*> xs_;
  Wire* y_ = nullptr;
  std::vector<const Node*> nodes_;
  std::vector<Node> replayed_;  // Each of `nodes_`, on the wires that hold its values at the given point.
  Wires varying_;
  std::unordered_map<const Wire*, Wire*> values_, gradients_;
};

}  // namespace

void add_gradient_ops(OpRegistry& ops) {
  ops.add({.name = "Gradient",
           .domain = kTrainingDomain,
           .inputs = {1, kMany},
           .outputs = {1, kMany},
           .attributes = "xs y zs",
           .expand = [](Expansion& e) { return Differentiation(e).run(); }});
}

}  // namespace twinrun
