// Operators that surround their input with a constant or with copies of its own elements.
#include "ops/tensor/pad.h"

#include <numeric>

#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

/// The axes that Pad's input or CenterCropPad's attribute names, or all of them.
std::vector<int> chosen_axes(const ShapeContext& c) {
  if (c.has_input(3) || c.has_attr("axes")) return c.axes(c.ints_from("axes", 3), c.rank(0));
  std::vector<int> axes(c.rank(0));
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// How many of the input's elements the negative pads leave.
int64_t kept_count(const Padding& padding, int axis, int64_t size) {
  return size + std::clamp<int64_t>(padding.begin[axis], -size, 0) + std::clamp<int64_t>(padding.end[axis], -size, 0);
}

/// Brings a position outside [0, size) inside.
int64_t folded(PadMode mode, int64_t position, int64_t size) {
  if (mode == PadMode::edge || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  const int64_t period = mode == PadMode::wrap ? size : 2 * (size - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < size ? phase : period - phase;
}

Tensor padded(const Tensor& input, const Shape& shape, const Padding& padding, const Tensor& fill) {
  Tensor result(input.dtype(), shape);
  if (result.size() == 0) return result;
  std::vector<std::vector<int64_t>> sources(input.rank());
  for (int axis = 0; axis < input.rank(); ++axis) sources[axis] = pad_sources(padding, axis, input.shape()[axis]);
  Shape index(input.rank(), 0);
  for (int64_t i = 0; i < result.size(); ++i, next_index(index, shape)) {
    int64_t position = 0;
    for (int axis = 0; axis < input.rank() && position >= 0; ++axis) {
      const int64_t source = sources[axis][index[axis]];
      position = source < 0 ? -1 : position * input.shape()[axis] + source;
    }
    copy_elements(result, i, position < 0 ? fill : input, std::max<int64_t>(position, 0));
  }
  return result;
}

void pad_shape(ShapeContext& c) {
  c.require_type(1, {DType::i64});
  c.require_same_type({0, 2});
  c.require_type(3, kIndices);
  Dims dims = c.dims(0);
  c.set_dims(0, unknown_dims(dims.size()));
  const Padding padding = padding_of(c);
  for (int axis = 0; axis < c.rank(0); ++axis) {
    const Dim& size = c.dims(0)[axis];
    dims[axis] = size + checked_add(padding.begin[axis], padding.end[axis]);
    const bool has_nothing_to_copy = size.is_number() && kept_count(padding, axis, size.number()) <= 0;
    if (padding.mode != PadMode::constant && has_nothing_to_copy && dims[axis].number() > 0) {
      c.fail("axis {} of the shape {} has no elements for the mode '{}' to copy", axis, c.dims(0),
             c.string_attr("mode"));
    }
  }
  c.set_dims(0, std::move(dims));
}

void pad_reference(ReferenceContext& c) {
  c.set_output(0, padded(c.input(0), c.output_shape(), padding_of(c), pad_value(c)));
}

void center_crop_pad_shape(ShapeContext& c) {
  c.require_type(1, kIndices);
  Dims dims = c.dims(0);
  c.set_dims(0, unknown_dims(dims.size()));
  const std::vector<int> axes = chosen_axes(c);
  c.require_dims(1, {std::ssize(axes)});
  const Dims sizes = c.sizes(1);
  for (size_t i = 0; i < axes.size(); ++i) dims[axes[i]] = sizes[i];
  c.set_dims(0, std::move(dims));
}

void center_crop_pad_reference(ReferenceContext& c) {
  const Tensor& input = c.input(0);
  const Shape shape = c.output_shape();
  Padding padding{PadMode::constant};
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int64_t growth = shape[axis] - input.shape()[axis];
    padding.begin.push_back(growth / 2);
    padding.end.push_back(growth - growth / 2);
  }
  c.set_output(0, padded(input, shape, padding, Tensor(input.dtype(), {})));
}

Dims tile_repeats(const ShapeContext& c) {
  if (c.opset() < 6) {
    Dims repeats(c.rank(0), 1);
    repeats[c.axis(c.int_scalar(2), c.rank(0))] = c.int_scalar(1);
    return repeats;
  }
  c.require_type(1, {DType::i64});
  c.require_dims(1, {c.rank(0)});
  return c.sizes(1);
}

void tile_shape(ShapeContext& c) {
  Dims dims = c.dims(0);
  c.set_dims(0, unknown_dims(dims.size()));
  const Dims repeats = tile_repeats(c);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (repeats[axis].is_number() && repeats[axis].number() < 0) c.fail("the repeats {} are negative", repeats);
    dims[axis] = dims[axis] * repeats[axis];
  }
  c.set_dims(0, std::move(dims));
}

void tile_reference(ReferenceContext& c) {
  const Shape own = c.shape(0), own_strides = strides_of(own);
  const Dims repeats = tile_repeats(c);
  Shape shape, strides;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    shape.insert(shape.end(), {repeats[axis].number(), own[axis]});
    strides.insert(strides.end(), {0, own_strides[axis]});
  }
  copy_strided(c.output(), shape, c.input(0), 0, strides);
}

/// The old attribute `value` is exact, and must not be taken for a radius.
void pad_error(ErrorContext& c) {
  if (!c.has_attr("value")) return moves_first_and_third(c);
  Node without_value = c.node();
  std::erase_if(without_value.attributes, [](const auto& entry) { return entry.first == "value"; });
  c.run_reference();
  c.bound() = evaluate_bounded(without_value, c.bounded_inputs(), c.setting()).front();
}

}  // namespace

PadMode pad_mode(const NodeView& pad) {
  return static_cast<PadMode>(pad.choice_attr("mode", {"constant", "reflect", "edge", "wrap"}));
}

Padding padding_of(const ShapeContext& c) {
  Padding padding{pad_mode(c), Shape(c.rank(0)), Shape(c.rank(0))};
  const std::vector<int> axes = chosen_axes(c);
  const std::vector<int64_t> pads = c.ints_from(c.opset() < 2 ? "paddings" : "pads", 1);
  if (pads.size() != 2 * axes.size()) c.fail("the pads {} are not two for each of {} axes", pads, axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    padding.begin[axes[i]] = pads[i];
    padding.end[axes[i]] = pads[axes.size() + i];
  }
  return padding;
}

Tensor pad_value(const ShapeContext& c) {
  if (c.has_attr("value")) return tensor_from(c.dtype(0), {}, {c.float_attr("value")});
  if (!c.has_input(2) || c.input(2).size() == 0) return {c.dtype(0), {}};
  if (c.input(2).size() > 1) c.fail("'{}' must have one element, but has shape {}", c.input_name(2), c.dims(2));
  return c.input(2).reshaped({});
}

std::vector<int64_t> pad_sources(const Padding& padding, int axis, int64_t input_size) {
  const int64_t begin = padding.begin[axis], kept = kept_count(padding, axis, input_size);
  std::vector<int64_t> sources(input_size + (begin + padding.end[axis]), -1);
  for (int64_t i = 0; i < std::ssize(sources) && kept > 0; ++i) {
    const int64_t position = i - std::max<int64_t>(begin, 0);
    if (padding.mode == PadMode::constant && (position < 0 || position >= kept)) continue;
    sources[i] = folded(padding.mode, position, kept) - std::min<int64_t>(begin, 0);
  }
  return sources;
}

void add_pad_ops(OpRegistry& ops) {
  const auto add_pad = [&](int since, Arity inputs, std::string_view attributes) {
    ops.add({.name = "Pad",
             .since = since,
             .inputs = inputs,
             .attributes = attributes,
             .shape = pad_shape,
             .reference = pad_reference,
             .error = pad_error});
  };
  add_pad(1, {1}, "mode paddings value");
  add_pad(2, {1}, "mode pads value");
  add_pad(11, {2, 3}, "mode");
  add_pad(18, {2, 4}, "mode");
  ops.add({.name = "CenterCropPad",
           .since = 18,
           .inputs = {2},
           .attributes = "axes",
           .shape = center_crop_pad_shape,
           .reference = center_crop_pad_reference,
           .error = moves_first});
  ops.add({.name = "Tile", .inputs = {3}, .shape = tile_shape, .reference = tile_reference, .error = moves_first});
  ops.add({.name = "Tile",
           .since = 6,
           .inputs = {2},
           .shape = tile_shape,
           .reference = tile_reference,
           .error = moves_first});
}

}  // namespace twinrun
