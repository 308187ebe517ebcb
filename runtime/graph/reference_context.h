// What an operator's reference kernel works with.
#pragma once

#include <span>
#include <vector>

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// The services of a run in progress.
class RunServices {
 public:
  virtual ~RunServices() = default;
  /// Runs one of the present node's subgraphs, on the backend that runs the node's own graph.
  virtual std::vector<Value> run_subgraph(const Graph& subgraph, std::span<const Value> inputs) = 0;
  /// Differs from run to run, node to node and call to call, but not from backend to backend.
  virtual uint64_t next_seed(const Node& node) = 0;
};

/// A ShapeContext whose inputs are all known, and whose rule has been applied. Inputs are never written to.
class ReferenceContext : public ShapeContext {
 public:
  ReferenceContext(const Node& node, std::span<const Type* const> inputs, RunServices* services);

  /// The output, of the type and shape that the rule gave it, made on first use and filled with zeros.
  Tensor& output(int index = 0);
  /// Fills an output, rounding once. These and `set_output` ignore an output that the node leaves out.
  void store(int index, std::span<const double> values);
  void store(int index, std::span<const int64_t> values);
  /// For an output that shares an input's elements, is no tensor, or has a shape that depends on data.
  void set_output(int index, Value value);

  /// Runs the subgraph in the named attribute. Captured values are added to `inputs` here.
  std::vector<Value> run_subgraph(std::string_view attribute, std::vector<Value> inputs) const;
  /// For an operator that `is_random`. It takes the node's `seed` attribute into account.
  uint64_t random_seed() const;

  std::vector<Value> take_results();

 private:
  RunServices& services() const;

  std::span<const Type* const> all_inputs_;
  RunServices* services_;
  std::vector<Value> results_;
};

/// Runs a node's shape rule and reference kernel. `inputs` has a null for each that is left out.
/// `services` may be null for a node that has no subgraphs and is not random.
std::vector<Value> evaluate(const Node& node, std::span<const Value* const> inputs, RunServices* services = nullptr);

}  // namespace twinrun
