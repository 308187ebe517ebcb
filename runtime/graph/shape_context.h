// What an operator's shape rule works with.
#pragma once

#include <span>
#include <vector>

#include "runtime/core/dtype.h"
#include "runtime/graph/node.h"

namespace twinrun {

/// Thrown when a rule asks for something that only a run can tell. It ends the rule, and keeps what the rule has set.
struct NotYetKnown {};

/// Every output starts as a tensor of input 0's element type and of unknown rank. So a rule first sets element types,
/// then whatever needs only ranks, and last what needs values. In a run everything is known, and every check fires.
class ShapeContext : public NodeView {
 public:
  /// `inputs` has a null for each input that is left out, and outlives the context.
  ShapeContext(const Node& node, std::span<const Type* const> inputs);

  /// Applies the operator's type check and shape rule.
  void infer();

  /// Not counting captured values.
  int input_count() const { return static_cast<int>(inputs_.size()) - node().capture_count; }
  int output_count() const { return static_cast<int>(outputs_.size()); }
  bool has_input(int index) const { return index < input_count() && inputs_[index] != nullptr; }
  bool has_output(int index) const { return node().output(index) != nullptr; }

  /// These fail if the input is left out.
  const Type& type(int input) const;
  const std::string& input_name(int input) const;

  /// These throw NotYetKnown where it is so.
  DType dtype(int input) const;
  const Dims& dims(int input) const;
  int rank(int input) const { return static_cast<int>(dims(input).size()); }
  /// `axis` may count from the back, and is checked.
  const Dim& dim(int input, int64_t axis) const { return dims(input)[this->axis(axis, rank(input))]; }
  Shape shape(int input) const;
  int64_t number(const Dim& dim) const;
  const Value& value(int input) const;
  const Tensor& input(int input) const;
  std::vector<int64_t> ints(int input) const;
  std::vector<double> doubles(int input) const;
  /// The one element of a tensor of any rank.
  int64_t int_scalar(int input) const;
  double scalar(int input) const;
  /// The elements of an integer vector, as far as they are known: for an input that holds a shape.
  Dims sizes(int input) const;
  /// A list that older opsets give as an attribute, and newer ones as an input. Empty if it is neither.
  std::vector<int64_t> ints_from(std::string_view attribute, int input) const;

  /// These check what is known, and pass inputs that are left out.
  void require_type(int input, TypeSet allowed) const;
  void require_same_type(std::initializer_list<int> inputs) const;
  void require_rank(int input, int least, int most) const;
  void require_rank(int input, int rank) const { require_rank(input, rank, rank); }
  void require_dims(int input, const Dims& expected) const;
  /// The input must broadcast to `target` without widening it.
  void require_broadcasts_to(int input, const Dims& target) const;
  /// NumPy's broadcast; fails if the shapes conflict.
  Dims broadcast(const Dims& a, const Dims& b) const;

  /// These ignore an index past the node's outputs.
  void set_type(int output, Type type);
  void set_dtype(int output, DType dtype);
  void set_dims(int output, Dims dims);
  /// Records the elements of an integer output that was computed from sizes.
  void set_sizes(int output, Dims sizes);

  const Type& output_type(int output) const { return outputs_.at(output); }
  Shape output_shape(int output = 0) const;
  std::vector<Type> take_outputs() { return std::move(outputs_); }
  /// Whether anything has read the elements of an input that is not a constant of the graph.
  bool has_read_values() const { return has_read_values_; }

 private:
  const Tensor& single_element(int input) const;

  std::span<const Type* const> inputs_;
  std::vector<Type> outputs_;
  mutable bool has_read_values_ = false;
};

}  // namespace twinrun
