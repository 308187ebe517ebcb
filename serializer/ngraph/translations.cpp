#include "serializer/ngraph/translations.h"

#include <charconv>
#include <limits>
#include <ranges>

#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "serializer/ngraph/operands.h"
#include "serializer/ngraph/windows.h"

namespace twinrun::ngraph {
namespace {

DType type_attribute(const NodeView& node, std::string_view name) {
  constexpr DType kTypes[] = {DType::f32, DType::f64, DType::i32, DType::i64};
  if (!node.has_attr(name)) node.fail("the attribute '{}' is missing", name);
  return kTypes[node.choice_attr(name, {"float", "double", "int32_t", "int64_t"})];
}

/// nGraph does not count axes from the back.
int axis_of(const Expansion& e, int64_t axis, int rank) {
  if (axis < 0) e.fail("axis {} is negative", axis);
  return e.axis(axis, rank);
}

Ints sorted_axes(const Expansion& e, std::string_view name, int rank) {
  Ints axes = list(e, name);
  for (int64_t axis : axes) axis_of(e, axis, rank);
  e.axes(axes, rank);
  std::ranges::sort(axes);
  return axes;
}

Shape without_axes(Shape shape, const Ints& sorted) {
  for (int64_t axis : std::views::reverse(sorted)) shape.erase(shape.begin() + axis);
  return shape;
}

Wire* cast(Expansion& e, Wire* wire, DType dtype) {
  return wire->type.dtype == dtype ? wire : e.add("Cast", {wire}, {{"to", static_cast<int64_t>(dtype)}});
}

Wire* reshaped(Expansion& e, Wire* wire, const Shape& shape) {
  if (shape_of(wire) == shape) return wire;
  Attributes attributes;
  if (element_count(shape) == 0) attributes.emplace_back("allowzero", int64_t{1});
  return e.add("Reshape", {wire, e.ints(shape)}, attributes);
}

Wire* expanded(Expansion& e, Wire* wire, const Shape& shape) {
  return shape_of(wire) == shape ? wire : e.add("Expand", {wire, e.ints(shape)});
}

template <class T>
Tensor parsed(const Expansion& e, const Shape& shape, const std::vector<std::string>& texts) {
  std::vector<T> values(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::string& text = texts[i];
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), values[i]);
    if (error != std::errc() || end != text.data() + text.size()) e.fail("the value '{}' is no {}", text, dtype_of<T>);
  }
  return Tensor::of(shape, values);
}

Wire* constant(Expansion& e) {
  const Type type = declared_type(e);
  const Shape shape = type.shape().value();
  const std::vector<std::string>& texts = e.strings_attr("value");
  const bool repeats = std::ssize(texts) != element_count(shape);
  if (repeats && texts.size() != 1) e.fail("it has {} values for the shape {}", texts.size(), shape);
  const auto parse = type.dtype == DType::f32   ? parsed<float>
                     : type.dtype == DType::f64 ? parsed<double>
                     : type.dtype == DType::i32 ? parsed<int32_t>
                                                : parsed<int64_t>;
  return expanded(e, e.constant(parse(e, repeats ? Shape{} : shape, texts)), shape);
}

/// nGraph broadcasts nothing by itself.
Wire* elementwise(Expansion& e, std::string_view op) {
  for (Wire* input : e.node().inputs) with_shape(e, "an operand", input, shape_of(e.input(0)));
  return e.add(op, e.node().inputs);
}

Wire* divide(Expansion& e) {
  if (!is_integer(e.input(0)->type.dtype) || !e.flag_attr("pythondiv", true)) return elementwise(e, "Div");
  // Div truncates, so it is given a multiple of the divisor.
  return e.add("Div", {e.add("Sub", {e.input(0), elementwise(e, "Mod")}), e.input(1)});
}

Wire* broadcast(Expansion& e) {
  const Shape& shape = list(e, "shape");
  const Ints axes = sorted_axes(e, "axes", static_cast<int>(shape.size()));
  Wire* const input = with_shape(e, "the input", e.input(0), without_axes(shape, axes));
  const bool all_lead = axes.empty() || axes.back() + 1 == std::ssize(axes);
  return expanded(e, all_lead ? input : e.add("Unsqueeze", {input, e.ints(axes)}), shape);
}

Wire* reshape(Expansion& e) {
  Wire* input = e.input(0);
  const Ints& order = list(e, "input_order", input->type.rank());
  sorted_axes(e, "input_order", input->type.rank());
  if (!std::ranges::is_sorted(order)) input = e.add("Transpose", {input}, {{"perm", order}});
  return reshaped(e, input, list(e, "output_shape"));
}

Wire* take_slice(Expansion& e) {
  const size_t rank = e.input(0)->type.rank();
  return slice(e, e.input(0), list(e, "lower_bounds", rank), list(e, "upper_bounds", rank), list(e, "strides", rank));
}

Wire* replace_slice(Expansion& e) {
  require_all(e, "strides", 1);
  const Shape shape = shape_of(e.input(0));
  const Ints &lower = list(e, "lower_bounds", shape.size()), &upper = list(e, "upper_bounds", shape.size());
  Shape box;
  Ints narrowed;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (lower[axis] < 0 || upper[axis] > shape[axis])
      e.fail("the box from {} to {} does not lie within the shape {}", lower, upper, shape);
    box.push_back(upper[axis] - lower[axis]);
    if (box[axis] != shape[axis]) narrowed.push_back(axis);
  }
  std::vector<Wire*> pieces{with_shape(e, "the replacement", e.input(1), box)};
  if (narrowed.empty()) return pieces[0];
  if (narrowed.size() > 1) e.fail("the box is narrower than the input on the axes {}; only one is supported", narrowed);
  const int64_t axis = narrowed[0];
  const auto piece = [&](int64_t from, int64_t to) {
    Ints first = lower, last = upper;
    first[axis] = from;
    last[axis] = to;
    return slice(e, e.input(0), first, last);
  };
  if (lower[axis] > 0) pieces.insert(pieces.begin(), piece(0, lower[axis]));
  if (upper[axis] < shape[axis]) pieces.push_back(piece(upper[axis], shape[axis]));
  return e.add("Concat", pieces, {{"axis", axis}});
}

Wire* concat(Expansion& e) {
  const int64_t axis = axis_of(e, e.int_attr("axis"), e.input(0)->type.rank());
  return e.add("Concat", e.node().inputs, {{"axis", axis}});
}

Wire* reverse(Expansion& e) {
  const Ints axes = sorted_axes(e, "reversed_axes", e.input(0)->type.rank());
  if (axes.empty()) return e.input(0);
  Wire* const back = e.ints(Ints(axes.size(), -1));
  Wire* const ends = e.ints(Ints(axes.size(), std::numeric_limits<int64_t>::min()));
  return e.add("Slice", {e.input(0), back, ends, e.ints(axes), back});
}

Wire* pad(Expansion& e) {
  require_all(e, "padding_interior", 0);
  const size_t rank = e.input(0)->type.rank();
  const Ints pads = joined(list(e, "padding_below", rank), list(e, "padding_above", rank));
  return e.add("Pad", {e.input(0), e.ints(pads), with_shape(e, "the padding value", e.input(1), {})});
}

Wire* one_hot(Expansion& e) {
  const Shape& shape = list(e, "shape");
  const int64_t axis = axis_of(e, e.int_attr("one_hot_axis"), static_cast<int>(shape.size()));
  Wire* const input = with_shape(e, "the input", e.input(0), without_axes(shape, {axis}));
  // ONNX Runtime has OneHot for only a few combinations of types, and this is one.
  Wire* const depth = e.constant(tensor_from_ints(DType::i64, {}, {shape[axis]}));
  Wire* const values = e.constant(tensor_from(DType::f32, {2}, {0, 1}));
  return cast(e, e.add("OneHot", {cast(e, input, DType::i64), depth, values}, {{"axis", axis}}), input->type.dtype);
}

Wire* reduce(Expansion& e, std::string_view op) {
  const Ints axes = sorted_axes(e, "reduction_axes", e.input(0)->type.rank());
  return axes.empty() ? e.input(0) : e.add(op, {e.input(0), e.ints(axes)}, {{"keepdims", int64_t{0}}});
}

Wire* softmax(Expansion& e) {
  const Ints axes = sorted_axes(e, "softmax_axes", e.input(0)->type.rank());
  if (axes.size() != 1) e.fail("'softmax_axes' is {}; only one axis is supported", axes);
  return e.add("Softmax", {e.input(0)}, {{"axis", axes[0]}});
}

Wire* dot(Expansion& e) {
  const Shape a = shape_of(e.input(0)), b = shape_of(e.input(1));
  const int64_t count = e.int_attr("reduction_axes_count", 1);
  if (count < 0 || count > std::min(std::ssize(a), std::ssize(b)) || !std::equal(a.end() - count, a.end(), b.begin()))
    e.fail("the last {} axes of {} are not the first of {}", count, a, b);
  const Shape rows(a.begin(), a.end() - count), columns(b.begin() + count, b.end());
  const int64_t depth = element_count(b, 0, count);
  Wire* const product = e.add("MatMul", {reshaped(e, e.input(0), {element_count(rows), depth}),
                                         reshaped(e, e.input(1), {depth, element_count(columns)})});
  return reshaped(e, product, joined(rows, columns));
}

Wire* batch_norm(Expansion& e) {
  return e.add("BatchNormalization", {e.input(2), e.input(0), e.input(1), e.input(3), e.input(4)},
               {{"epsilon", double{static_cast<float>(e.float_attr("eps"))}}});
}

Translation same_as(std::string_view op, int input_count) {
  return {{input_count}, [op](Expansion& e) { return elementwise(e, op); }};
}

/// A second input repeats the attribute `reduction_axes`.
Translation reduction(std::string_view op) {
  return {{1, 2}, [op](Expansion& e) { return reduce(e, op); }};
}

}  // namespace

Type declared_type(const NodeView& node) {
  const Shape& shape = list(node, "shape");
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) node.fail("the shape {} is negative", shape);
  return Type::tensor(type_attribute(node, "element_type"), to_dims(shape));
}

const Translation* find_translation(std::string_view op) {
  static const std::map<std::string_view, Translation> translations{
      {"Abs", same_as("Abs", 1)},
      {"Add", same_as("Add", 2)},
      {"AvgPool", {{1}, average_pool}},
      {"AvgPoolBackprop", {{1}, average_pool_backprop}},
      {"BatchNormInference", {{5}, batch_norm}},
      {"Broadcast", {{1}, broadcast}},
      {"Concat", {{1, kMany}, concat}},
      {"Constant", {{0}, constant}},
      {"Convert", {{1}, [](Expansion& e) { return cast(e, e.input(0), type_attribute(e, "target_type")); }}},
      {"Convolution", {{2}, convolution}},
      {"ConvolutionBackpropData", {{2}, convolution_backprop_data}},
      {"Cosh", same_as("Cosh", 1)},
      {"Divide", {{2}, divide}},
      {"Dot", {{2}, dot}},
      {"Equal", same_as("Equal", 2)},
      {"Exp", same_as("Exp", 1)},
      {"Greater", same_as("Greater", 2)},
      {"Less", same_as("Less", 2)},
      {"Log", same_as("Log", 1)},
      {"Max", reduction("ReduceMax")},
      {"MaxPool", {{1}, max_pool}},
      {"MaxPoolBackprop", {{2}, max_pool_backprop}},
      {"Maximum", same_as("Max", 2)},
      {"Multiply", same_as("Mul", 2)},
      {"Negative", same_as("Neg", 1)},
      {"NotEqual", {{2}, [](Expansion& e) { return e.add("Not", {elementwise(e, "Equal")}); }}},
      {"OneHot", {{1}, one_hot}},
      {"Pad", {{2}, pad}},
      {"Product", reduction("ReduceProd")},
      {"Relu", same_as("Relu", 1)},
      {"ReplaceSlice", {{2}, replace_slice}},
      {"Reshape", {{1}, reshape}},
      {"Result", {{1}, [](Expansion& e) { return e.input(0); }}},
      {"Reverse", {{1}, reverse}},
      {"Select", same_as("Where", 3)},
      {"Slice", {{1}, take_slice}},
      {"Softmax", {{1}, softmax}},
      {"Sqrt", same_as("Sqrt", 1)},
      {"Subtract", same_as("Sub", 2)},
      {"Sum", reduction("ReduceSum")},
      {"Tanh", same_as("Tanh", 1)},
  };
  const auto found = translations.find(op);
  return found != translations.end() ? &found->second : nullptr;
}

}  // namespace twinrun::ngraph
