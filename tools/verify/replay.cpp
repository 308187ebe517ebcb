#include "tools/verify/replay.h"

#include <unordered_set>

#include "runtime/core/elements.h"
#include "runtime/execution/late_step.h"

namespace twinrun {

std::vector<const Node*> cone_of(const Wires& targets, const std::function<bool(const Wire*)>& is_known) {
  std::vector<const Node*> nodes;
  std::unordered_set<const Node*> seen;
  // A node with the number of its inputs that are done. Chains can be too long for recursion.
  std::vector<std::pair<const Node*, size_t>> path;
  const auto visit = [&](const Wire* wire) {
    if (wire != nullptr && wire->producer != nullptr && !is_known(wire) && seen.insert(wire->producer).second)
      path.emplace_back(wire->producer, 0);
  };
  for (const Wire* target : targets) {
    for (visit(target); !path.empty();) {
      const Node* node = path.back().first;
      if (const size_t next = path.back().second++; next < node->inputs.size()) {
        visit(node->inputs[next]);
        continue;
      }
      path.pop_back();
      nodes.push_back(node);
    }
  }
  return nodes;
}

Wires output_wires(const Graph& graph) {
  Wires wires;
  wires.reserve(graph.outputs().size());
  for (const GraphOutput& output : graph.outputs()) wires.push_back(output.wire);
  return wires;
}

std::vector<Value> ReplayServices::run_subgraph(const Graph& subgraph, std::span<const Value> inputs) {
  return Replay(subgraph, inputs).values_of(output_wires(subgraph), *this);
}

Replay::Replay(const Graph& graph, std::span<const Value> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) set(graph.inputs()[i], inputs[i]);
}

void Replay::set(const Wire* wire, Value value) {
  remembered_.erase(wire);
  known_.insert_or_assign(wire, std::move(value));
}

const Value* Replay::find(const Wire* wire) const {
  const auto known = known_.find(wire);
  return known != known_.end() ? &known->second : nullptr;
}

std::vector<Value> Replay::values_of(const Wires& targets) {
  ReplayServices services(draws_);
  return values_of(targets, services);
}

std::vector<Value> Replay::values_of(const Wires& targets, RunServices& services) {
  const std::vector<const Node*> nodes =
      cone_of(targets, [&](const Wire* wire) { return has(wire) || remembered_.contains(wire); });
  std::unordered_map<const Wire*, int> readers;
  for (const Wire* target : targets) ++readers[target];
  for (const Node* node : nodes) {
    for (const Wire* input : node->inputs) ++readers[input];
  }
  std::unordered_map<const Wire*, Value> computed;
  const auto value_of = [&](const Wire* wire) -> const Value* {
    if (wire == nullptr) return nullptr;
    if (const Value* known = find(wire)) return &(computed[wire] = in_type_of(*wire, *known));
    if (wire->producer == nullptr) return &wire->type.value;
    return computed.contains(wire) ? &computed.at(wire) : &remembered_.at(wire);
  };

  for (const Node* node : nodes) {
    std::vector<const Value*> inputs(node->inputs.size());
    std::ranges::transform(node->inputs, inputs.begin(), value_of);
    const std::vector<Value> results = evaluate(*node, inputs, &services);
    for (size_t i = 0; i < node->outputs.size(); ++i) {
      const Wire* output = node->outputs[i];
      if (output == nullptr) continue;
      if (readers.contains(output)) computed[output] = results[i];
      if (output->consumers.size() > 1) remembered_.emplace(output, results[i]);
    }
    for (const Wire* input : node->inputs) {
      if (--readers[input] == 0) computed.erase(input);
    }
  }
  std::vector<Value> values;
  values.reserve(targets.size());
  for (const Wire* target : targets) values.push_back(*value_of(target));
  return values;
}

bool is_retyped(const Value& value, const Wire& wire) {
  return value.is_tensor() && value.dtype() != wire.type.dtype && kFloats.contains({value.dtype(), wire.type.dtype});
}

Value in_type_of(const Wire& wire, const Value& value) {
  return is_retyped(value, wire) ? converted(value.tensor(), wire.type.dtype) : value;
}

Value snapshot(const Value& value) {
  return with_copies(value, [](const Tensor&) { return true; });
}

}  // namespace twinrun
