// Operators that give the same elements another shape.
#include "ops/common/op.h"

namespace twinrun {
namespace {

void set_view(ShapeContext& c, Dims dims) {
  const bool is_short = dims.size() <= 1;
  c.set_dims(0, std::move(dims));
  if (is_short && c.type(0).sizes) c.set_sizes(0, *c.type(0).sizes);
}

void reshape_shape(ShapeContext& c) {
  c.require_type(1, {DType::i64});
  const Dims target = c.opset() < 5 ? to_dims(c.ints_attr("shape")) : c.sizes(1);
  const bool knows_input = c.type(0).dims.has_value(), zero_copies = !c.flag_attr("allowzero");
  Dims dims = target;
  int inferred = -1;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] == -1) {
      if (inferred >= 0) c.fail("the target shape {} has more than one -1", target);
      inferred = axis;
      dims[axis] = 1;
    } else if (dims[axis] == 0 && zero_copies) {
      if (knows_input && axis >= c.rank(0))
        c.fail("the target shape {} copies axis {}, which {} lacks", target, axis, c.dims(0));
      dims[axis] = knows_input ? c.dims(0)[axis] : Dim::symbol();
    }
  }
  if (inferred >= 0) {
    if (product(dims) == 0) c.fail("the -1 in the target shape {} is ambiguous, as another axis is empty", target);
    dims[inferred] = knows_input ? product(c.dims(0)) / product(dims) : Dim::symbol();
  }
  if (knows_input && product(dims).conflicts_with(product(c.dims(0)))) {
    c.fail("'{}' has shape {}, which cannot be reshaped to {}", c.input_name(0), c.dims(0), target);
  }
  set_view(c, std::move(dims));
}

void flatten_shape(ShapeContext& c) {
  c.set_dims(0, unknown_dims(2));
  const int64_t given = c.int_attr("axis", 1);
  const int axis = given == c.rank(0) ? c.rank(0) : c.axis(given, c.rank(0));
  const std::span<const Dim> dims = c.dims(0);
  c.set_dims(0, {product(dims.first(axis)), product(dims.subspan(axis))});
}

void squeeze_shape(ShapeContext& c) {
  const std::vector<int> axes = c.axes(c.ints_from("axes", 1), c.rank(0));
  Dims dims;
  for (int axis = 0; axis < c.rank(0); ++axis) {
    const Dim& dim = c.dims(0)[axis];
    const bool removed = axes.empty() ? c.number(dim) == 1 : std::ranges::find(axes, axis) != axes.end();
    if (removed && dim.conflicts_with(1))
      c.fail("axis {} of the shape {} is not 1, so it cannot be removed", axis, c.dims(0));
    if (!removed) dims.push_back(dim);
  }
  set_view(c, std::move(dims));
}

void unsqueeze_shape(ShapeContext& c) {
  if (!c.has_input(1) && !c.has_attr("axes")) c.fail("the axes are missing");
  const std::vector<int64_t> given = c.ints_from("axes", 1);
  std::vector<int> axes = c.axes(given, c.rank(0) + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Dims dims = c.dims(0);
  for (int axis : axes) dims.insert(dims.begin() + axis, 1);
  set_view(c, std::move(dims));
}

void add_view(OpRegistry& ops, OpDef def) {
  def.reference = reshaped_input;
  def.is_view = true;
  ops.add(std::move(def));
}

}  // namespace

void add_view_ops(OpRegistry& ops) {
  ops.add({.name = "Identity",
           .shape = [](ShapeContext& c) { c.set_type(0, c.type(0)); },
           .reference = [](ReferenceContext& c) { c.set_output(0, c.value(0)); },
           .is_view = true});
  add_view(ops, {.name = "Reshape", .attributes = "shape consumed_inputs", .shape = reshape_shape});
  add_view(ops, {.name = "Reshape", .since = 5, .inputs = {2}, .attributes = "allowzero", .shape = reshape_shape});
  add_view(ops, {.name = "Flatten", .attributes = "axis", .shape = flatten_shape});
  add_view(ops, {.name = "Squeeze", .attributes = "axes", .shape = squeeze_shape});
  add_view(ops, {.name = "Squeeze", .since = 13, .inputs = {1, 2}, .shape = squeeze_shape});
  add_view(ops, {.name = "Unsqueeze", .attributes = "axes", .shape = unsqueeze_shape});
  add_view(ops, {.name = "Unsqueeze", .since = 13, .inputs = {2}, .shape = unsqueeze_shape});
}

}  // namespace twinrun
