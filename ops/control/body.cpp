#include "ops/control/body.h"

#include <unordered_map>

#include "runtime/core/log.h"
#include "runtime/graph/declared_shapes.h"
#include "runtime/graph/graph.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// Applies the body's shape rules again. At load they could not rely on the sizes of its inputs.
Type inferred_with(const Graph& body, const std::vector<Type>& inputs, const Wire* wanted) {
  std::unordered_map<const Wire*, Type> refined;
  for (size_t i = 0; i < inputs.size(); ++i) refined[body.inputs()[i]] = inputs[i];
  const auto type_of = [&](const Wire* wire) -> const Type* {
    if (wire == nullptr) return nullptr;
    const auto found = refined.find(wire);
    return found != refined.end() && wire->type.constant() == nullptr ? &found->second : &wire->type;
  };
  for (const Node& node : body.nodes()) {
    std::vector<const Type*> types(node.inputs.size());
    std::ranges::transform(node.inputs, types.begin(), type_of);
    try {
      ShapeContext context(node, types);
      context.infer();
      for (int i = 0; i < context.output_count(); ++i) refined[node.outputs[i]] = context.output_type(i);
    } catch (const ModelError& error) {
      log_debug("ignored in a body that never runs: {}", error.what());
    }
  }
  return *type_of(wanted);
}

}  // namespace

const Graph& checked_body(const NodeView& node, int inputs, int outputs) {
  const Graph& body = node.graph_attr("body");
  const int64_t taken = std::ssize(body.inputs()) - node.node().capture_count;
  if (taken != inputs) node.fail("its body takes {} inputs, but is given {}", taken, inputs);
  if (std::ssize(body.outputs()) < outputs) {
    node.fail("its body has {} outputs, but must have {}", body.outputs().size(), outputs);
  }
  return body;
}

Type stacked_type(const NodeView& node, int output, const Dim& length, int64_t axis) {
  const Type& piece = node.graph_attr("body").outputs()[output].wire->type;
  Type whole = Type::tensor(piece.dtype, piece.dims);
  if (!whole.dims) return whole;
  // Without iterations a symbol may come out as 0, so it cannot be promised equal to any other.
  for (Dim& dim : *whole.dims) dim = dim.is_number() ? dim : Dim::symbol();
  whole.dims->insert(whole.dims->begin() + node.axis(axis, piece.rank() + 1), length);
  return whole;
}

Type unrun_output(const NodeView& node, int output, const std::vector<Type>& inputs) {
  const Graph& body = node.graph_attr("body");
  const Wire* wire = body.outputs()[output].wire;
  const Type refined = with_declared_sizes(node.node(), output, inferred_with(body, inputs, wire));
  // What was known at load has been promised, so the second look only fills its gaps.
  const DType dtype = wire->type.dtype != DType::undefined ? wire->type.dtype : refined.dtype;
  if (dtype == DType::undefined) node.fail("its body never runs, and the type of '{}' cannot be told", wire->name);
  Dims dims = wire->type.dims.value_or(refined.dims.value_or(Dims{}));
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (!dims[axis].is_number() && refined.rank() == std::ssize(dims)) dims[axis] = (*refined.dims)[axis];
    if (!dims[axis].is_number()) dims[axis] = 0;
  }
  return Type::tensor(dtype, std::move(dims));
}

}  // namespace twinrun
