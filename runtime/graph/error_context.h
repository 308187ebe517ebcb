// What an operator's error rule works with.
//
// A rule gives the node's results, and for each element how far from it a right implementation may be, given how far
// off the inputs may be. An operator without a rule gets the first of these that applies:
// - one that `is_view` moves its input's bounds, and one that `reads_only_shapes` is exact;
// - one that has `expand` gets the bounds of its expansion, unless that declines or the type has 16 bits;
// - any other gets `use_coarse_rule`.
#pragma once

#include <span>
#include <vector>

#include "runtime/graph/bounded.h"
#include "runtime/graph/error_pattern.h"
#include "runtime/graph/expansion.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/precisions.h"
#include "runtime/graph/reference_context.h"

namespace twinrun {

/// How a backend has said that it computes a node.
struct Method {
  ErrorPattern pattern;
  LayerPrecision precision;
  /// It is a plug-in's, and may round as coarsely as attributes and common practice permit.
  bool takes_liberties = false;
};

struct ErrorSetting {
  const OpRegistry* ops = nullptr;
  /// For subgraphs and random draws.
  RunServices* services = nullptr;
  /// Null for plain sums in the node's own types.
  const Method* method = nullptr;
  /// What the backend has given for output 0, if that is known. A recurrence checks each step from the one before.
  const Value* observed = nullptr;
};

/// Null for an input that is left out.
using BoundedInputs = std::span<const Bounded* const>;

class ErrorContext : public ReferenceContext {
 public:
  ErrorContext(const Node& node, std::span<const Type* const> types, BoundedInputs inputs, const ErrorSetting& setting);

  const ErrorSetting& setting() const { return setting_; }
  /// Captured values count here.
  BoundedInputs bounded_inputs() const { return inputs_; }
  const Bounded& bounded(int input) const { return *inputs_[input]; }
  /// Whether the inputs from number `first` on are exact or left out.
  bool is_exact_from(int first) const;
  /// That of output 0.
  Rounding rounding() const { return Rounding(output_type(0).dtype); }

  /// Fills the outputs by the reference kernel. They count as exact until they are given radii.
  void run_reference() { node().def->reference(*this); }
  /// The reference kernel on other inputs; those that `inputs` leaves empty stay.
  std::vector<Value> evaluate_with(const std::vector<Value>& inputs) const;

  /// For a rule to add to. Its `value` is not used, and its `spread` starts as that of the inputs together.
  Bounded& bound(int output = 0) { return bounds_.at(output); }
  /// These ignore an output that the node leaves out.
  void set(int output, const BallWriter& written);
  void set(int output, Bounded bounded);
  /// The reference's results, of which nothing is certain.
  void give_up();

  /// The reference's floats, within a fixed share of each and of its `typical_sizes`; more for inexact inputs.
  /// Other results are exact, or unknown if any input is inexact.
  void use_coarse_rule();
  /// The results of the nodes that `write` adds, which start from this node's inputs.
  std::vector<Bounded> bound_nodes(const std::function<std::vector<Wire*>(Expansion&)>& write) const;

  std::vector<Bounded> take_bounded();

 private:
  BoundedInputs inputs_;
  const ErrorSetting& setting_;
  std::vector<Bounded> bounds_;
};

/// As `evaluate`, with bounds.
std::vector<Bounded> evaluate_bounded(const Node& node, BoundedInputs inputs, const ErrorSetting& setting);
/// The same for a standard operator with one output, at the newest opset.
Bounded evaluate_bounded(const OpRegistry& ops, std::string_view op, const std::vector<Bounded>& inputs,
                         Attributes attributes = {});
/// The same for a whole graph's outputs.
std::vector<Bounded> evaluate_bounded(const Graph& graph, BoundedInputs inputs, const ErrorSetting& setting);

/// The rule of an operator that only moves or drops the elements of the inputs that `is_data`.
void move_bounds(ErrorContext& c, const std::function<bool(int input)>& is_data);

/// The share for `use_coarse_rule`; also what outputs are compared under, to say whether they need explaining.
double default_rtol(DType dtype);
/// The mildest mask that exporters write. Such numbers are left out of an RMS that a tolerance is taken from.
inline constexpr double kLargestMask = -9000;

}  // namespace twinrun
