#include "tools/fuzz/sketch.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "api/assembly.h"
#include "api/registry.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/graph/op_registry.h"
#include "twinrun/error.h"

namespace twinrun::fuzzing {
namespace {

constexpr int64_t kMostElements = 200'000;

void require_small(const Shape& shape) {
  if (element_count(shape) > kMostElements) throw ModelError("it is too large to fuzz");
}

}  // namespace

Shape shape_of(const Wire* wire) {
  const std::optional<Shape> shape = wire->type.shape();
  if (!shape) throw ModelError("its shape depends on data");
  return *shape;
}

Sketch::Sketch(Dice& dice) : dice_(dice), graph_(operators()), has_specials_(dice.chance(0.2)) {}

Wire* Sketch::input(const Tensor& value) {
  Wire* wire = graph_.add_input(message("x{}", leaves_.size()), Type::of(value).without_value());
  leaves_.push_back({wire, value});
  return wire;
}

Wire* Sketch::constant(const Tensor& value) {
  Wire* wire = graph_.add_constant(message("c{}", leaves_.size()), value);
  leaves_.push_back({wire, value, true});
  return wire;
}

Wire* Sketch::ints(const Shape& values) { return leaf(Tensor::of<int64_t>({std::ssize(values)}, values), 0.03); }

Wire* Sketch::scalar(const Wire* like, double value) {
  if (dice_.chance(0.03)) value *= 1.01;
  const Shape shape(dice_.chance(0.03) ? like->type.rank() + 1 : dice_.flag(0.2), 1);
  return leaf(tensor_from(type_of(like), shape, {value}), 0.02);
}

Wire* Sketch::leaf(const Tensor& value, double varying) {
  return dice_.chance(varying) ? input(value) : constant(value);
}

Wire* Sketch::weights(DType dtype, const Shape& shape, double varying) {
  require_small(shape);
  return leaf(dice_.tensor(dtype, shape, /*specials=*/false), varying);
}

template <class Predicate>
Wire* Sketch::reuse(const Predicate& fits) {
  for (Wire* wire : values_ | std::views::reverse) {
    if (wire->type.shape() && fits(wire) && dice_.chance(0.7)) return wire;
  }
  return nullptr;
}

Wire* Sketch::operand(DType dtype, int least_rank, int most_rank) {
  Wire* found = reuse([&](const Wire* wire) {
    return type_of(wire) == dtype && wire->type.rank() >= least_rank && wire->type.rank() <= most_rank;
  });
  return found != nullptr ? found : operand(dtype, dice_.shape(dice_.between(least_rank, most_rank)));
}

Wire* Sketch::operand(DType dtype, const Shape& shape) {
  require_small(shape);
  Wire* found = reuse([&](const Wire* wire) { return type_of(wire) == dtype && wire->type.shape() == shape; });
  return found != nullptr ? found
                          : values_.emplace_back(input(dice_.tensor(dtype, shape, has_specials_ && dice_.chance(0.6))));
}

Wire* Sketch::partner(const Wire* like) {
  Shape shape = shape_of(like);
  if (near_miss()) {
    std::ranges::replace(shape, 1, 2);
    if (dice_.chance(0.5)) shape.insert(shape.begin(), dice_.between(1, 2));
  }
  if (dice_.chance(0.6)) {
    for (int64_t& size : shape) size = dice_.chance(0.5) ? 1 : size;
    shape.erase(shape.begin(), shape.begin() + dice_.between(0, std::ssize(shape)) * dice_.flag());
  }
  return dice_.chance(0.4) ? weights(type_of(like), shape, 0) : operand(type_of(like), shape);
}

SourceNode Sketch::next_source(std::string_view op) {
  const std::string name(op.substr(op.rfind(':') + 1));
  ++node_count_;
  return {node_count_, message("{}_{}", name, node_count_), name};
}

std::vector<Wire*> Sketch::keep(std::vector<Wire*> outputs) {
  for (const Wire* output : outputs) require_small(output->type.shape().value_or(Shape{}));
  values_.insert(values_.end(), outputs.begin(), outputs.end());
  return outputs;
}

Wire* Sketch::add(std::string_view op, std::vector<Wire*> inputs, const AttributeValues& attributes) {
  return add_multiple(op, std::move(inputs), 1, attributes)[0];
}

std::vector<Wire*> Sketch::add_multiple(std::string_view op, std::vector<Wire*> inputs, size_t outputs,
                                        const AttributeValues& attributes) {
  return keep(add_operator(graph_, find_operator(op), std::move(inputs), outputs, attributes, next_source(op)));
}

Wire* Sketch::add_either(std::string_view op, Wire* a, Wire* b) {
  return dice_.chance(0.5) ? add(op, {a, b}) : add(op, {b, a});
}

std::vector<Wire*> Sketch::add_control(std::string_view op, std::vector<Wire*> inputs, int captures, size_t outputs,
                                       Attributes attributes) {
  Node node{.def = &find_operator(op),
            .opset = kNewestOpset,
            .inputs = std::move(inputs),
            .attributes = std::move(attributes),
            .capture_count = captures,
            .sources = {next_source(op)}};
  for (size_t i = 0; i < outputs; ++i)
    node.outputs.push_back(graph_.add_wire(message("{}_{}", node.sources[0].name, i)));
  return keep(graph_.add_node(std::move(node)).outputs);
}

Wire* Sketch::add_to(Graph& subgraph, std::string_view op, std::vector<Wire*> inputs,
                     const AttributeValues& attributes) {
  return add_operator(subgraph, find_operator(op), std::move(inputs), 1, attributes, next_source(op))[0];
}

Piece Sketch::finish() {
  Piece piece;
  for (const Wire* wire : values_) {
    const bool is_result = wire->producer != nullptr && wire->consumers.empty();
    if (is_result || dice_.chance(0.03)) piece.outputs.push_back(wire);
  }
  std::unordered_set<const Wire*> needed(piece.outputs.begin(), piece.outputs.end());
  for (const Node& node : graph_.nodes() | std::views::reverse) {
    if (std::ranges::none_of(node.outputs, [&](const Wire* wire) { return wire != nullptr && needed.contains(wire); }))
      continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    piece.nodes.push_back(node);
  }
  std::ranges::reverse(piece.nodes);
  std::ranges::copy_if(leaves_, std::back_inserter(piece.leaves),
                       [&](const Piece::Leaf& leaf) { return needed.erase(leaf.wire) > 0; });
  // An operator that is replaced at once brings constants of its own.
  for (const Node& node : piece.nodes) {
    for (const Wire* wire : node.inputs) {
      if (wire != nullptr && wire->is_constant() && needed.erase(wire) > 0)
        piece.leaves.push_back({wire, wire->type.value, true});
    }
  }
  return piece;
}

}  // namespace twinrun::fuzzing
