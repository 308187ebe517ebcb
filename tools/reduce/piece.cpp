#include "tools/reduce/piece.h"

#include <set>
#include <unordered_map>

#include "api/assembly.h"
#include "api/registry.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"

namespace twinrun {

std::vector<Value> Piece::inputs() const {
  std::vector<Value> values;
  for (const Leaf& leaf : leaves) {
    if (!leaf.is_constant) values.push_back(leaf.value);
  }
  return values;
}

Model assemble(const Piece& piece) {
  Graph graph(operators());
  std::set<std::string> names;
  const auto name_for = [&](const Wire* wire) {
    std::string name = wire->name.empty() ? "value" : wire->name;
    while (!names.insert(name).second) name += message("_{}", names.size());
    return name;
  };
  std::unordered_map<const Wire*, Wire*> twins{{nullptr, nullptr}};
  for (const Piece::Leaf& leaf : piece.leaves) {
    Type type = Type::of(leaf.value).without_value();
    if (leaf.dims) type.dims = leaf.dims;
    twins[leaf.wire] = leaf.is_constant ? graph.add_constant(name_for(leaf.wire), leaf.value.tensor())
                                        : graph.add_input(name_for(leaf.wire), type);
  }
  for (Node node : piece.nodes) {
    for (Wire*& wire : node.inputs) wire = twins.at(wire);
    for (Wire*& wire : node.outputs) {
      if (wire != nullptr) wire = twins.emplace(wire, graph.add_wire(name_for(wire))).first->second;
    }
    graph.add_node(std::move(node));
  }
  for (const Wire* wire : piece.outputs) graph.add_output(twins.at(wire)->name, twins.at(wire));
  return make_model(std::move(graph));
}

Tensor cropped(const Tensor& tensor, const Shape& shape, bool keeps_end) {
  const Shape strides = strides_of(tensor.shape());
  int64_t offset = 0;
  for (size_t axis = 0; keeps_end && axis < shape.size(); ++axis)
    offset += (tensor.shape()[axis] - shape[axis]) * strides[axis];
  Tensor result(tensor.dtype(), shape);
  if (result.size() > 0) copy_strided(result, shape, tensor, offset, strides);
  return result;
}

}  // namespace twinrun
