// Runs parts of a graph on the reference kernels, starting from values that a real run has shown.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runtime/execution/run_state.h"
#include "runtime/graph/graph.h"
#include "runtime/graph/reference_context.h"

namespace twinrun {

/// The nodes between some wires and the nearest values that are known.
struct Cone {
  std::vector<const Wire*> targets;
  std::vector<const Node*> nodes;  ///< In running order.
  /// The wires, among those that the nodes read and write, that depend on more than constants and shapes.
  std::unordered_set<const Wire*> varying;

  bool varies(const Node& node) const;
};

/// Stands in for `evaluate` on the nodes that vary. `varying` says which inputs do.
using Evaluator = std::function<std::vector<Value>(const Node& node, std::span<const Value* const> inputs,
                                                   const std::vector<bool>& varying, RunServices& services)>;

class Replay {
 public:
  Replay() = default;
  Replay(const Graph& graph, std::span<const Value> inputs);

  void set(const Wire* wire, Value value);
  bool has(const Wire* wire) const { return known_.contains(wire); }
  /// Random nodes will draw as they would in `state`.
  void draw_as(const RunState& state) { draws_ = state; }
  const RunState& draws() const { return draws_; }

  Cone cone_of(std::vector<const Wire*> targets) const { return cone_of(std::move(targets), /*uses_memory=*/false); }
  /// The values of the cone's targets.
  std::vector<Value> evaluate(const Cone& cone, const Evaluator& evaluator = {}) const;
  /// The same, but it remembers what several nodes read, so that a walk along the graph computes each node once.
  std::vector<Value> values_of(std::vector<const Wire*> targets);

 private:
  using Values = std::unordered_map<const Wire*, Value>;

  const Value* find(const Wire* wire, bool uses_memory) const;
  Cone cone_of(std::vector<const Wire*> targets, bool uses_memory) const;
  std::vector<Value> run(const Cone& cone, const Evaluator& evaluator, RunState& draws, Values* memory) const;

  Values known_, remembered_;
  RunState draws_;
};

/// A copy that no later step can overwrite.
Value snapshot(const Value& value);

std::vector<const Wire*> output_wires(const Graph& graph);

}  // namespace twinrun
