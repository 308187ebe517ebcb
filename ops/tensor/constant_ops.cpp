// Operators that make a tensor from attributes, scalars or a shape.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

Tensor constant_of(const NodeView& c) {
  if (c.node().attributes.size() != 1) c.fail("needs exactly one attribute, but has {}", c.node().attributes.size());
  const std::string& name = c.node().attributes.front().first;
  if (name == "value_int") return Tensor::of<int64_t>({}, {c.int_attr(name)});
  if (name == "value_float") return tensor_from(DType::f32, {}, {c.float_attr(name)});
  if (name == "value_string") return Tensor::of<std::string>({}, {c.string_attr(name)});
  if (name == "value_ints") return Tensor::of({std::ssize(c.ints_attr(name))}, c.ints_attr(name));
  if (name == "value_floats") return tensor_from(DType::f32, {std::ssize(c.floats_attr(name))}, c.floats_attr(name));
  if (name == "value_strings") return Tensor::of({std::ssize(c.strings_attr(name))}, c.strings_attr(name));
  return c.tensor_attr(name);
}

Tensor filler_of(const NodeView& c) {
  if (!c.has_attr("value")) return {DType::f32, {}};
  if (c.tensor_attr("value").size() != 1)
    c.fail("its value must have one element, not the shape {}", c.tensor_attr("value").shape());
  return c.tensor_attr("value").reshaped({});
}

void constant_of_shape_shape(ShapeContext& c) {
  c.set_dtype(0, filler_of(c).dtype());
  c.set_dims(0, c.sizes(0));
}

/// The part of the input's shape that Shape's `start` and `end` select.
Dims selected_dims(const ShapeContext& c) {
  const int64_t rank = c.rank(0);
  const auto clamped = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = clamped(c.int_attr("start", 0)), end = std::max(start, clamped(c.int_attr("end", rank)));
  return {c.dims(0).begin() + start, c.dims(0).begin() + end};
}

void shape_shape(ShapeContext& c) {
  c.set_type(0, Type::tensor(DType::i64, unknown_dims(1)));
  const Dims dims = selected_dims(c);
  c.set_dims(0, {std::ssize(dims)});
  c.set_sizes(0, dims);
}

void size_shape(ShapeContext& c) {
  c.set_type(0, Type::tensor(DType::i64, Dims{}));
  c.set_sizes(0, {product(c.dims(0))});
}

int64_t range_length(const ShapeContext& c) {
  if (c.scalar(2) == 0) c.fail("the step '{}' is 0", c.input_name(2));
  if (is_float(c.dtype(0))) {
    // The quotient is rounded to the input's type, as the standard's own definition does; it matters at 1 / 0.1.
    const DType working = c.dtype(0) == DType::f64 ? DType::f64 : DType::f32;
    const auto rounded = [&](double x) { return get_double(tensor_from(working, {}, {x}), 0); };
    const double length = std::ceil(rounded(rounded(c.scalar(1) - c.scalar(0)) / c.scalar(2)));
    if (!(length < 0x1p62)) c.fail("the range from {} to {} is not finite", c.scalar(0), c.scalar(1));
    return static_cast<int64_t>(std::max(length, 0.0));
  }
  const __int128 span = __int128{c.int_scalar(1)} - c.int_scalar(0), step = c.int_scalar(2);
  const __int128 length = (span + step + (step > 0 ? -1 : 1)) / step;
  return static_cast<int64_t>(std::clamp<__int128>(length, 0, std::numeric_limits<int64_t>::max()));
}

void range_shape(ShapeContext& c) {
  c.require_same_type({0, 1, 2});
  const std::optional<Dims> start = known_sizes(c, 0), limit = known_sizes(c, 1), step = known_sizes(c, 2);
  const bool counts_a_size =
      start == Dims{0} && step == Dims{1} && limit && limit->size() == 1 && !limit->front().is_number();
  c.set_dims(0, counts_a_size ? *limit : unknown_dims(1));
  c.set_dims(0, {range_length(c)});
}

void range_reference(ReferenceContext& c) {
  Tensor& result = c.output();
  for (int64_t i = 0; i < result.size(); ++i) {
    if (is_float(result.dtype())) {
      set_double(result, i, c.scalar(0) + static_cast<double>(i) * c.scalar(2));
    } else {
      set_bits(result, i, c.int_scalar(0) + static_cast<uint64_t>(i) * c.int_scalar(2));
    }
  }
}

/// The standard adds the step over and over, so each element has as many roundings as there are before it.
void range_error(ErrorContext& c) {
  if (!is_float(c.dtype(0)) || !c.is_exact_from(0)) return is_exact(c);
  const double start = c.scalar(0), step = c.scalar(2);
  const bool is_whole = start == std::floor(start) && step == std::floor(step);
  bound_each(c, [&, rounding = c.rounding()](int64_t i) {
    const double steps = static_cast<double>(i), largest = std::abs(start) + steps * std::abs(step);
    const bool is_exact = is_whole && largest * rounding.unit < 1;
    return Ball{start + steps * step, is_exact ? 0 : (steps + 1) * rounding.unit * largest};
  });
}

}  // namespace

void add_constant_ops(OpRegistry& ops) {
  ops.add({.name = "Constant",
           .inputs = {0},
           .attributes = "value sparse_value value_float value_floats value_int value_ints value_string value_strings",
           .shape = [](ShapeContext& c) { c.set_type(0, Type::of(constant_of(c))); },
           .reference = [](ReferenceContext& c) { c.set_output(0, constant_of(c)); },
           .error = is_exact});
  ops.add({.name = "ConstantOfShape",
           .since = 9,
           .attributes = "value",
           .types = {DType::i64},
           .shape = constant_of_shape_shape,
           .reference = [](ReferenceContext& c) { c.set_output(0, broadcast_to(filler_of(c), c.output_shape())); },
           .error = is_exact});
  ops.add({.name = "Shape",
           .attributes = "start end",
           .shape = shape_shape,
           .reference = [](ReferenceContext& c) { c.store(0, *to_shape(selected_dims(c))); },
           .reads_only_shapes = true});
  ops.add({.name = "Size",
           .shape = size_shape,
           .reference = [](ReferenceContext& c) { set_int(c.output(), 0, element_count(c.shape(0))); },
           .reads_only_shapes = true});
  // stash_type asks for steps in at least float32, and they are always taken in float64.
  ops.add({.name = "Range",
           .since = 11,
           .inputs = {3},
           .attributes = "stash_type",
           .types = kFloats | kSignedIntegers,
           .shape = range_shape,
           .reference = range_reference,
           .error = range_error});
}

}  // namespace twinrun
