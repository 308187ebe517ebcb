#include "backends/common/fusions/matching.h"

#include <algorithm>
#include <utility>

namespace twinrun {
namespace {

bool can_join(const Node& node, const ChainLimits& limits) {
  const auto is_float_tensor = [](const Wire* wire) { return is_float32(wire) && wire->type.dims; };
  if (node.output() == nullptr || !is_float_tensor(node.output())) return false;
  if (node.is("FusedElementwise")) return true;
  return limits.has_function(node.op()) && link_of(node) && is_float_tensor(node.input(0)) &&
         (!is_binary_link(node.op()) || is_float_tensor(node.input(1)));
}

/// Writes a node, and those before it that only it reads, as one chain.
class ChainWriter {
 public:
  ChainWriter(const Node& last, const ChainLimits& limits) : last_(last), limits_(limits) { add_node(last); }

  Chain chain;
  std::vector<Wire*> inputs;
  std::vector<const Node*> absorbed;

 private:
  /// These return the number of the operand that holds the value.
  int64_t add_node(const Node& node) {
    const auto operand = [&](Wire* wire) {
      return &node == &last_ ? add_operand(wire) : add_input(wire, std::nullopt);
    };
    if (!node.is("FusedElementwise")) {
      Chain::Link link = *link_of(node);
      link.a = operand(node.input(0));
      link.b = is_binary_link(node.op()) && node.input(1) != node.input(0) ? operand(node.input(1)) : link.a;
      chain.links.push_back(std::move(link));
      return -std::ssize(chain.links);
    }
    const Chain own{NodeView(node)};
    std::vector<int64_t> numbers;
    numbers.reserve(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) numbers.push_back(add_input(node.inputs[i], own.parts[i]));
    const int64_t earlier = std::ssize(chain.links);
    for (Chain::Link link : own.links) {
      for (int64_t* number : {&link.a, &link.b}) *number = *number >= 0 ? numbers[*number] : *number - earlier;
      chain.links.push_back(std::move(link));
    }
    return -std::ssize(chain.links);
  }

  int64_t add_operand(Wire* wire) {
    const Node* producer = wire->producer;
    const bool is_private =
        producer != nullptr && std::cmp_equal(wire->use_count(), std::ranges::count(last_.inputs, wire));
    // A value that is broadcast would be computed again for each repetition.
    if (is_private && can_join(*producer, limits_) && wire->type.dims == last_.output()->type.dims) {
      absorbed.push_back(producer);
      return add_node(*producer);
    }
    const std::optional<Interval> part = is_private && producer->is("Slice") ? interval_of(*producer) : std::nullopt;
    if (part) absorbed.push_back(producer);
    return add_input(part ? producer->input(0) : wire, part);
  }

  int64_t add_input(Wire* wire, const std::optional<Interval>& part) {
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      if (inputs[i] == wire && !part && !chain.parts[i]) return i;
    }
    inputs.push_back(wire);
    chain.parts.push_back(part);
    return std::ssize(inputs) - 1;
  }

  const Node& last_;
  const ChainLimits& limits_;
};

Outcome fuse_chain(Patch& p, const ChainLimits& limits) {
  if (p.node().is("FusedElementwise") || !can_join(p.node(), limits)) return {};
  const ChainWriter written(p.node(), limits);
  if (written.absorbed.empty()) return {};
  if (written.chain.links.size() > limits.most_links || written.inputs.size() > limits.most_inputs)
    return decline("the chain is full");
  for (const Node* node : written.absorbed) p.absorb(*node);
  return p.add("twinrun::FusedElementwise", written.inputs, written.chain.attributes());
}

}  // namespace

Rewrite chain_fusion(const ChainLimits& limits) {
  return {"fuse-elementwise", {pattern::any()}, [limits](Patch& p) { return fuse_chain(p, limits); }};
}

}  // namespace twinrun
