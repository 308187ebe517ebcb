// Operators that ONNX has dropped or redefined, which converters from Core ML and Caffe2 wrote and ONNX Runtime runs.
#include "ops/common/op.h"
#include "ops/common/wiring.h"
#include "ops/microsoft/checks.h"

namespace twinrun {
namespace {

std::vector<Wire*> expand_affine(Expansion& e) {
  Wire* scaled = times(e, e.input(0), e.float_attr("alpha", 1));
  return {plus(e, scaled, e.scalar_like(scaled, e.float_attr("beta", 0)))};
}

std::vector<Wire*> expand_scale(Expansion& e) {
  return {e.add("Mul", {e.input(0), e.scalar_like(e.input(0), e.float_attr("scale", 1))})};
}

/// alpha × f(beta × x)
std::vector<Wire*> expand_scaled(Expansion& e, std::string_view function) {
  return {times(e, e.add(function, {times(e, e.input(0), e.float_attr("beta"))}), e.float_attr("alpha"))};
}

std::vector<Wire*> expand_image_scaler(Expansion& e) {
  expect_rank(e, e.input(0), 4);
  Wire* scaled = expand_scale(e)[0];
  const std::vector<double>& bias = e.floats_attr("bias");
  if (bias.empty()) return {scaled};
  Wire* fits = e.add("Equal", {size_of(e, scaled, 1), e.ints({std::ssize(bias)})});
  Wire* offsets = e.add("CastLike", {e.constant(tensor_from(DType::f64, {std::ssize(bias), 1, 1}, bias)), scaled});
  return {plus(e, scaled, checked(e, offsets, fits, "bias must have one element for each channel"))};
}

/// `border` is left, top, right and bottom. `scale` is the result's height and width, and overrides the last two.
std::vector<Wire*> expand_crop(Expansion& e) {
  const std::vector<int64_t>&border = e.ints_attr("border"), &size = e.ints_attr("scale");
  const auto is_negative = [](int64_t x) { return x < 0; };
  if (border.size() != 4 || std::ranges::any_of(border, is_negative))
    e.fail("border is {}; expected 4 numbers that are not negative", border);
  if ((!size.empty() && size.size() != 2) || std::ranges::any_of(size, is_negative))
    e.fail("scale is {}; expected a height and a width", size);
  Wire* x = e.input(0);
  expect_rank(e, x, 4);
  Wire *whole = e.add("Shape", {x}, {{"start", int64_t{2}}}), *starts = e.ints({border[1], border[0]});
  Wire* ends = size.empty() ? e.add("Sub", {whole, e.ints({border[3], border[2]})})
                            : e.ints({checked_add(border[1], size[0]), checked_add(border[0], size[1])});
  Wire* fits = size.empty() ? e.add("LessOrEqual", {starts, ends}) : e.add("LessOrEqual", {ends, whole});
  return {e.add("Slice",
                {x, checked(e, starts, fits, "the cropped part must lie within the image"), ends, e.ints({2, 3})})};
}

std::vector<Wire*> expand_mean_variance(Expansion& e) {
  Wire* x = e.input(0);
  expect_rank(e, x, 4);
  const Shape axes = e.flag_attr("across_channels") ? Shape{0, 1, 2, 3} : Shape{0, 2, 3};
  if (e.flag_attr("normalize_variance", true)) return {e.add("MeanVarianceNormalization", {x}, {{"axes", axes}})};
  return {e.add("Sub", {x, e.add("ReduceMean", {x, e.ints(axes)})})};
}

}  // namespace

void add_experimental_ops(OpRegistry& ops) {
  ops.add({.name = "Affine", .attributes = "alpha beta", .types = kFloats, .expand = expand_affine});
  ops.add({.name = "Scale", .attributes = "scale", .types = kFloats, .expand = expand_scale});
  ops.add({.name = "ScaledTanh", .attributes = "alpha beta", .types = kFloats, .expand = [](Expansion& e) {
             return expand_scaled(e, "Tanh");
           }});
  ops.add({.name = "ParametricSoftplus", .attributes = "alpha beta", .types = kFloats, .expand = [](Expansion& e) {
             return expand_scaled(e, "Softplus");
           }});
  ops.add({.name = "ImageScaler", .attributes = "bias scale", .types = kFloats, .expand = expand_image_scaler});
  ops.add({.name = "Crop", .attributes = "border scale", .expand = expand_crop});
  ops.add({.name = "DynamicSlice", .inputs = {3, 4}, .expand = [](Expansion& e) {
             return std::vector{e.add("Slice", e.node().inputs)};
           }});
  ops.add({.name = "MeanVarianceNormalization",
           .attributes = "across_channels normalize_variance",
           .types = kFloats,
           .expand = expand_mean_variance});
}

}  // namespace twinrun
