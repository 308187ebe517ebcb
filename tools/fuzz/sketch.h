// A random graph in the making, with static shapes and a value for each input.
#pragma once

#include <string_view>
#include <vector>

#include "tools/fuzz/dice.h"
#include "tools/reduce/piece.h"
#include "twinrun/attribute.h"

namespace twinrun::fuzzing {

class Sketch {
 public:
  explicit Sketch(Dice& dice);

  Dice& dice() { return dice_; }
  /// True now and then: a pattern is to be bent, so that its rewrite must leave it alone or still be right.
  bool near_miss() { return dice_.chance(0.07); }

  Wire* input(const Tensor& value);
  Wire* constant(const Tensor& value);
  Wire* ints(const Shape& values);
  /// Of the type of `like`; as a near miss, a little off or of a higher rank.
  Wire* scalar(const Wire* like, double value);
  /// A constant, or with the chance `varying` an input.
  Wire* leaf(const Tensor& value, double varying = 0.5);
  Wire* weights(DType dtype, const Shape& shape, double varying = 0.1);
  /// A value that the graph has already, the latest most often, or else a new input.
  Wire* operand(DType dtype, int least_rank, int most_rank);
  Wire* operand(DType dtype, const Shape& shape);
  /// A value that broadcasts to `like`; as a near miss, one that widens it.
  Wire* partner(const Wire* like);

  /// These throw ModelError for a node that is invalid or too large, and the motif is then left unfinished.
  Wire* add(std::string_view op, std::vector<Wire*> inputs, const AttributeValues& attributes = {});
  std::vector<Wire*> add_multiple(std::string_view op, std::vector<Wire*> inputs, size_t outputs,
                                  const AttributeValues& attributes = {});
  /// A commutative operator, in either order.
  Wire* add_either(std::string_view op, Wire* a, Wire* b);
  /// For a node with subgraphs, all of which read the last `captures` inputs.
  std::vector<Wire*> add_control(std::string_view op, std::vector<Wire*> inputs, int captures, size_t outputs,
                                 Attributes attributes);
  /// A node in a subgraph.
  Wire* add_to(Graph& subgraph, std::string_view op, std::vector<Wire*> inputs, const AttributeValues& attributes = {});

  /// Its outputs are the values that nothing reads, and a few others. It refers to this sketch.
  Piece finish();

 private:
  SourceNode next_source(std::string_view op);
  std::vector<Wire*> keep(std::vector<Wire*> outputs);
  template <class Predicate>
  Wire* reuse(const Predicate& fits);

  Dice& dice_;
  Graph graph_;
  bool has_specials_;
  int node_count_ = 0;
  std::vector<Piece::Leaf> leaves_;
  std::vector<Wire*> values_;
};

/// Throws ModelError if it depends on data.
Shape shape_of(const Wire* wire);
inline DType type_of(const Wire* wire) { return wire->type.dtype; }

}  // namespace twinrun::fuzzing
