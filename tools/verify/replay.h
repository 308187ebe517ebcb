// Runs parts of a graph on the reference kernels, starting from values that a real run has shown.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "runtime/execution/run_state.h"
#include "runtime/graph/graph.h"
#include "runtime/graph/reference_context.h"

namespace twinrun {

using Wires = std::vector<const Wire*>;

/// The nodes between some wires and the nearest that are constants, inputs or `is_known`, in running order.
std::vector<const Node*> cone_of(const Wires& targets, const std::function<bool(const Wire*)>& is_known);

Wires output_wires(const Graph& graph);

/// Runs subgraphs on the reference kernels, and draws as a run in the given state would.
class ReplayServices final : public RunServices {
 public:
  explicit ReplayServices(RunState draws) : draws_(std::move(draws)) {}

  std::vector<Value> run_subgraph(const Graph& subgraph, std::span<const Value> inputs) override;
  uint64_t next_seed(const Node& node) override { return draws_.next_seed(node); }

 private:
  RunState draws_;
};

class Replay {
 public:
  Replay() = default;
  Replay(const Graph& graph, std::span<const Value> inputs);

  /// A float may be of another type than its wire, where the plan holds it so.
  void set(const Wire* wire, Value value);
  void forget(const Wire* wire) { known_.erase(wire); }
  /// Null unless it has been set.
  const Value* find(const Wire* wire) const;
  bool has(const Wire* wire) const { return known_.contains(wire); }

  /// Random nodes will draw as they would in `state`.
  void draw_as(const RunState& state) { draws_ = state; }
  const RunState& draws() const { return draws_; }

  /// In the wires' own types. It remembers what several nodes read, so that a walk along the graph computes each node
  /// once.
  std::vector<Value> values_of(const Wires& targets);
  std::vector<Value> values_of(const Wires& targets, RunServices& services);

 private:
  std::unordered_map<const Wire*, Value> known_, remembered_;
  RunState draws_;
};

/// Whether `value` is a float of another type than `wire`.
bool is_retyped(const Value& value, const Wire& wire);
/// `value` in the type of `wire`, if it `is_retyped`.
Value in_type_of(const Wire& wire, const Value& value);

/// A copy that no later step can overwrite.
Value snapshot(const Value& value);

}  // namespace twinrun
