#include "serializer/ngraph/windows.h"

#include "runtime/core/shape.h"
#include "serializer/ngraph/operands.h"

namespace twinrun::ngraph {
namespace {

/// The batch and the channels come before the spatial axes.
constexpr size_t kLeadingAxes = 2;

/// Each list has one entry for each spatial axis.
struct Window {
  Ints size, strides, dilations, below, above;

  Attributes attributes() const {
    Attributes all{{"kernel_shape", size}, {"strides", strides}, {"pads", joined(below, above)}};
    if (dilations != Ints(size.size(), 1)) all.emplace_back("dilations", dilations);
    return all;
  }
};

Ints spatial_part(const Expansion& e, const Shape& shape) {
  if (shape.size() <= kLeadingAxes) e.fail("the shape {} has no spatial axis", shape);
  return {shape.begin() + kLeadingAxes, shape.end()};
}

/// A gradient has the attributes of its forward node, each with `suffix`.
Window convolution_window(const Expansion& e, const Wire* filters, const std::string& suffix = "") {
  require_all(e, "data_dilation_strides" + suffix, 1);
  const Ints size = spatial_part(e, shape_of(filters));
  const auto read = [&](const char* name) { return list(e, name + suffix, size.size()); };
  return {size, read("window_movement_strides"), read("window_dilation_strides"), read("padding_below"),
          read("padding_above")};
}

Window pool_window(const Expansion& e) {
  const size_t rank = spatial_part(e, shape_of(e.input(0))).size();
  return {list(e, "window_shape", rank), list(e, "window_movement_strides", rank), Ints(rank, 1),
          list(e, "padding_below", rank), list(e, "padding_above", rank)};
}

/// The gradient, of shape `data`, of a convolution with `filters`.
Wire* spread(Expansion& e, Wire* delta, Wire* filters, const Window& window, const Shape& data, int64_t groups) {
  const Ints in = spatial_part(e, data), out = spatial_part(e, shape_of(delta));
  const auto fail = [&] { e.fail("a delta of shape {} does not belong to data of shape {}", shape_of(delta), data); };
  if (in.size() != window.size.size() || out.size() != in.size()) fail();
  Ints unreached;
  for (size_t i = 0; i < in.size(); ++i) {
    const int64_t reach = checked_add(checked_multiply(out[i] - 1, window.strides[i]),
                                      checked_multiply(window.size[i] - 1, window.dilations[i]));
    unreached.push_back(checked_add(in[i] + window.below[i] + window.above[i] - 1, -reach));
    if (unreached[i] < 0 || unreached[i] >= window.strides[i]) fail();
  }
  Attributes attributes = window.attributes();
  attributes.emplace_back("output_padding", unreached);
  attributes.emplace_back("group", groups);
  return with_shape(e, "the result", e.add("ConvTranspose", {delta, filters}, attributes), data);
}

}  // namespace

Wire* convolution(Expansion& e) {
  Window window = convolution_window(e, e.input(1));
  Ints upper = shape_of(e.input(0)), lower(upper.size());
  if (upper.size() != kLeadingAxes + window.size.size())
    e.fail("the data {} and the filters {} differ in rank", upper, shape_of(e.input(1)));
  // Negative padding removes elements, which ONNX's Conv cannot do.
  for (size_t i = 0; i < window.size.size(); ++i) {
    if (window.below[i] < 0) lower[kLeadingAxes + i] -= std::exchange(window.below[i], 0);
    if (window.above[i] < 0) upper[kLeadingAxes + i] += std::exchange(window.above[i], 0);
  }
  return e.add("Conv", {slice(e, e.input(0), lower, upper), e.input(1)}, window.attributes());
}

Wire* convolution_backprop_data(Expansion& e) {
  const Window window = convolution_window(e, e.input(0), "_forward");
  return spread(e, e.input(1), e.input(0), window, list(e, "data_batch_shape"), 1);
}

Wire* max_pool(Expansion& e) { return e.add("MaxPool", {e.input(0)}, pool_window(e).attributes()); }

Wire* max_pool_backprop(Expansion& e) {
  const Window window = pool_window(e);
  // MaxUnpool overwrites where a gradient would add.
  if (!std::ranges::equal(window.size, window.strides, std::less_equal()))
    e.fail("overlapping windows are not supported: {} in strides of {}", window.size, window.strides);
  Wire* const indices = e.add_multiple("MaxPool", {e.input(0)}, 2, window.attributes())[1];
  Wire* const delta = with_shape(e, "the delta", e.input(1), shape_of(indices));
  return e.add("MaxUnpool", {delta, indices, e.ints(shape_of(e.input(0)))}, window.attributes());
}

Wire* average_pool(Expansion& e) {
  Attributes attributes = pool_window(e).attributes();
  attributes.emplace_back("count_include_pad", e.int_attr("include_padding_in_avg_computation"));
  return e.add("AveragePool", {e.input(0)}, attributes);
}

Wire* average_pool_backprop(Expansion& e) {
  require_all(e, "padding_below", 0);
  require_all(e, "padding_above", 0);
  const Window window = pool_window(e);
  const int64_t channels = shape_of(e.input(0))[1];
  Wire* const share = e.scalar_like(e.input(0), 1 / static_cast<double>(element_count(window.size)));
  Wire* const filters = e.add("Expand", {share, e.ints(joined({channels, 1}, window.size))});
  return spread(e, e.input(0), filters, window, list(e, "forward_arg_shape"), channels);
}

}  // namespace twinrun::ngraph
