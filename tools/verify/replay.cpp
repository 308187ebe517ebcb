#include "tools/verify/replay.h"

#include <algorithm>

#include "runtime/execution/late_step.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {
namespace {

class Services final : public RunServices {
 public:
  using SubgraphRunner = std::function<std::vector<Value>(const Graph&, std::span<const Value>)>;

  Services(RunState& draws, SubgraphRunner runner) : draws_(draws), runner_(std::move(runner)) {}

  std::vector<Value> run_subgraph(const Graph& subgraph, std::span<const Value> inputs) override {
    return runner_(subgraph, inputs);
  }
  uint64_t next_seed(const Node& node) override { return draws_.next_seed(node); }

 private:
  RunState& draws_;
  SubgraphRunner runner_;
};

/// Notes which of the node's outputs vary, given its inputs.
void spread_variation(const Node& node, Cone& cone) {
  const auto varies = [&](const Wire* input) { return cone.varying.contains(input); };
  if (node.def->reads_only_shapes || (is_pure(node) && std::ranges::none_of(node.inputs, varies))) return;
  for (const Wire* output : node.outputs) {
    if (output != nullptr) cone.varying.insert(output);
  }
}

}  // namespace

bool Cone::varies(const Node& node) const {
  return std::ranges::any_of(node.outputs, [&](const Wire* output) { return varying.contains(output); });
}

Replay::Replay(const Graph& graph, std::span<const Value> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) set(graph.inputs()[i], inputs[i]);
}

void Replay::set(const Wire* wire, Value value) {
  remembered_.erase(wire);
  known_.insert_or_assign(wire, std::move(value));
}

const Value* Replay::find(const Wire* wire, bool uses_memory) const {
  if (const auto known = known_.find(wire); known != known_.end()) return &known->second;
  if (wire->producer == nullptr) return &wire->type.value;
  const auto remembered = uses_memory ? remembered_.find(wire) : remembered_.end();
  return remembered != remembered_.end() ? &remembered->second : nullptr;
}

Cone Replay::cone_of(std::vector<const Wire*> targets, bool uses_memory) const {
  Cone cone{.targets = std::move(targets)};
  std::unordered_set<const Node*> seen;
  // A node with the number of its inputs that are done. Chains can be too long for recursion.
  std::vector<std::pair<const Node*, size_t>> path;
  const auto visit = [&](const Wire* wire) {
    if (wire == nullptr) return;
    if (has(wire)) cone.varying.insert(wire);
    if (find(wire, uses_memory) == nullptr && seen.insert(wire->producer).second) path.emplace_back(wire->producer, 0);
  };
  for (const Wire* target : cone.targets) {
    for (visit(target); !path.empty();) {
      const Node* node = path.back().first;
      if (const size_t next = path.back().second++; next < node->inputs.size()) {
        visit(node->inputs[next]);
        continue;
      }
      path.pop_back();
      cone.nodes.push_back(node);
      spread_variation(*node, cone);
    }
  }
  return cone;
}

std::vector<Value> Replay::run(const Cone& cone, const Evaluator& evaluator, RunState& draws, Values* memory) const {
  Services services(draws, [&](const Graph& subgraph, std::span<const Value> inputs) {
    const Replay inner(subgraph, inputs);
    return inner.run(inner.cone_of(output_wires(subgraph)), evaluator, draws, nullptr);
  });
  std::unordered_map<const Wire*, int> readers;
  for (const Wire* target : cone.targets) ++readers[target];
  for (const Node* node : cone.nodes) {
    for (const Wire* input : node->inputs) ++readers[input];
  }
  Values computed;
  const auto value_of = [&](const Wire* wire) -> const Value* {
    if (wire == nullptr) return nullptr;
    const auto own = computed.find(wire);
    return own != computed.end() ? &own->second : find(wire, memory != nullptr);
  };

  for (const Node* node : cone.nodes) {
    std::vector<const Value*> inputs;
    std::vector<bool> varying;
    for (const Wire* input : node->inputs) {
      inputs.push_back(value_of(input));
      varying.push_back(cone.varying.contains(input));
    }
    const std::vector<Value> results = evaluator && cone.varies(*node) ? evaluator(*node, inputs, varying, services)
                                                                       : twinrun::evaluate(*node, inputs, &services);
    for (size_t i = 0; i < node->outputs.size(); ++i) {
      const Wire* output = node->outputs[i];
      if (output == nullptr) continue;
      if (readers.contains(output)) computed[output] = results[i];
      if (memory != nullptr && output->consumers.size() > 1) memory->emplace(output, results[i]);
    }
    for (const Wire* input : node->inputs) {
      if (--readers[input] == 0) computed.erase(input);
    }
  }
  std::vector<Value> values;
  values.reserve(cone.targets.size());
  for (const Wire* target : cone.targets) values.push_back(*value_of(target));
  return values;
}

std::vector<Value> Replay::evaluate(const Cone& cone, const Evaluator& evaluator) const {
  RunState draws = draws_;
  return run(cone, evaluator, draws, nullptr);
}

std::vector<Value> Replay::values_of(std::vector<const Wire*> targets) {
  RunState draws = draws_;
  return run(cone_of(std::move(targets), /*uses_memory=*/true), {}, draws, &remembered_);
}

Value snapshot(const Value& value) {
  return with_copies(value, [](const Tensor&) { return true; });
}

std::vector<const Wire*> output_wires(const Graph& graph) {
  std::vector<const Wire*> wires;
  wires.reserve(graph.outputs().size());
  for (const GraphOutput& output : graph.outputs()) wires.push_back(output.wire);
  return wires;
}

}  // namespace twinrun
