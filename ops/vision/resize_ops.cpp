#include "ops/vision/resize.h"

#include <numeric>

#include "ops/common/op.h"
#include "ops/vision/interpolation.h"
#include "ops/vision/resize_error.h"

namespace twinrun {
namespace {

constexpr int kRoi = 1, kScales = 2, kSizes = 3;

enum class Transform : uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize
};
enum class Rounding : uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil };
enum class AspectPolicy : uint8_t { stretch, not_larger, not_smaller };

/// Upsample and the first Resize take only a mode and scales.
bool is_legacy(const NodeView& node) { return node.opset() < 11 || node.node().is("Upsample"); }

Transform transform_of(const NodeView& node) {
  if (is_legacy(node)) return Transform::asymmetric;
  return static_cast<Transform>(node.choice_attr(
      "coordinate_transformation_mode", {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                         "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
}

Rounding rounding_of(const NodeView& node) {
  return static_cast<Rounding>(
      node.choice_attr("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
}

AspectPolicy policy_of(const NodeView& node) {
  return static_cast<AspectPolicy>(
      node.choice_attr("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
}

/// A float32 scale stands for a number such as 0.7, and exporters count on 10 × 0.7 being 7, as it is in float32.
double without_scale_noise(double x) { return std::abs(x) < 0x1p22 ? static_cast<float>(x) : x; }

/// A fraction, so that a scale that comes from sizes is exact and ties between two cells are seen as ties.
struct Scale {
  double numerator = 1, denominator = 1;
  bool is_exact = true;

  double value() const { return numerator / denominator; }
  double times(double x) const { return is_exact ? x * numerator / denominator : without_scale_noise(x * numerator); }
};

/// An empty tensor stands for an input that is left out.
bool is_given(const ShapeContext& c, int input) { return c.has_input(input) && c.number(product(c.dims(input))) != 0; }

std::vector<int> listed_axes(const ShapeContext& c) {
  if (c.has_attr("axes")) return c.axes(c.ints_attr("axes"), c.rank(0));
  std::vector<int> axes(c.rank(0));
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

void require_count(const ShapeContext& c, std::string_view name, size_t count, size_t expected) {
  if (count != expected) c.fail("{} has {} elements; expected {}", name, count, expected);
}

std::vector<double> given_factors(const ShapeContext& c) {
  if (!is_legacy(c)) return is_given(c, kScales) ? c.doubles(kScales) : std::vector<double>{};
  if (c.opset() < 7) return {1, 1, c.float_attr("height_scale"), c.float_attr("width_scale")};
  return c.opset() < 9 ? c.floats_attr("scales") : c.doubles(1);
}

std::vector<Scale> scales_from_factors(const ShapeContext& c, size_t count) {
  const std::vector<double> factors = given_factors(c);
  require_count(c, "scales", factors.size(), count);
  const bool only_enlarges = c.node().is("Upsample");
  std::vector<Scale> scales;
  for (double factor : factors) {
    if (!std::isfinite(factor) || factor <= 0 || (only_enlarges && factor < 1)) {
      c.fail("scales is {}; expected finite numbers {}", factors, only_enlarges ? "of 1 or more" : "above 0");
    }
    scales.push_back({.numerator = factor, .is_exact = false});
  }
  return scales;
}

std::vector<Scale> scales_from_sizes(const ShapeContext& c, const std::vector<int>& axes) {
  const Shape sizes = c.ints(kSizes);
  std::vector<Scale> scales;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t length = std::max<int64_t>(1, c.number(c.dim(0, axes[i])));
    scales.push_back({static_cast<double>(sizes[i]), static_cast<double>(length)});
  }
  if (policy_of(c) != AspectPolicy::stretch) {
    const auto [least, most] = std::ranges::minmax(scales, {}, &Scale::value);
    std::ranges::fill(scales, policy_of(c) == AspectPolicy::not_larger ? least : most);
  }
  return scales;
}

/// One for each of `axes`.
std::vector<Scale> scales_of(const ShapeContext& c, const std::vector<int>& axes) {
  return is_given(c, kSizes) ? scales_from_sizes(c, axes) : scales_from_factors(c, axes.size());
}

Dim scaled_dim(const ShapeContext& c, const Dim& dim, const Scale& scale) {
  if (!dim.is_number()) {
    const bool is_whole = scale.value() == std::floor(scale.value()) && scale.value() < 0x1p20;
    return is_whole ? dim * static_cast<int64_t>(scale.value()) : Dim::symbol();
  }
  const double length = std::floor(scale.times(static_cast<double>(dim.number())) + (scale.is_exact ? 0.5 : 0));
  if (length > 0x1p53) c.fail("scaling the length {} by {} is out of range", dim, scale.value());
  return static_cast<int64_t>(length);
}

Dims new_lengths(const ShapeContext& c, const std::vector<int>& axes) {
  if (is_given(c, kSizes)) {
    if (is_given(c, kScales)) c.fail("both scales and sizes are given; expected one of them");
    Dims sizes = c.sizes(kSizes);
    require_count(c, "sizes", sizes.size(), axes.size());
    if (std::ranges::any_of(sizes, [](const Dim& size) { return size.is_number() && size.number() < 0; })) {
      c.fail("sizes is {}; none may be negative", sizes);
    }
    if (policy_of(c) == AspectPolicy::stretch) return sizes;
  }
  Dims lengths;
  for (const Scale& scale : scales_of(c, axes)) lengths.push_back(scaled_dim(c, c.dim(0, axes[lengths.size()]), scale));
  return lengths;
}

void resize_shape(ShapeContext& c) {
  if (resize_mode(c) != ResizeMode::nearest) c.require_type(0, kNumbers);
  for (int input : {kRoi, kScales}) c.require_type(input, kFloats);
  c.require_type(kSizes, {DType::i64});
  rounding_of(c);
  policy_of(c);
  const bool crops = transform_of(c) == Transform::tf_crop_and_resize;
  const std::vector<int> axes = listed_axes(c);
  Dims dims = c.dims(0);
  for (int axis : axes) dims[axis] = Dim::symbol();
  c.set_dims(0, dims);
  const Dims lengths = new_lengths(c, axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (c.dim(0, axes[i]) == 0 && lengths[i].conflicts_with(0)) {
      c.fail("axis {} is empty, so it cannot be resized to {}", axes[i], lengths[i]);
    }
    dims[axes[i]] = lengths[i];
  }
  c.set_dims(0, std::move(dims));
  if (crops && is_given(c, kRoi)) require_count(c, "roi", c.input(kRoi).size(), 2 * axes.size());
}

/// Maps output positions to input coordinates on one axis.
struct AxisMap {
  Transform transform;
  Scale scale;
  double input, output;
  double roi_start = 0, roi_end = 1;
  bool wants_nearest = false;

  bool is_identity() const { return input == output && scale.value() == 1 && roi_start == 0 && roi_end == 1; }

  double unscaled(double x) const {
    const double result = x * scale.denominator / scale.numerator;
    return wants_nearest && !scale.is_exact ? without_scale_noise(result) : result;
  }

  std::optional<double> source(double i) const {
    const double unrounded_output = scale.times(input), last = input - 1;
    switch (transform) {
      case Transform::half_pixel: return unscaled(i + 0.5) - 0.5;
      case Transform::half_pixel_symmetric:
        return input / 2 * (1 - output / unrounded_output) + unscaled(i + 0.5) - 0.5;
      case Transform::pytorch_half_pixel: return output > 1 ? unscaled(i + 0.5) - 0.5 : 0;
      case Transform::align_corners: return output > 1 ? i * last / (unrounded_output - 1) : 0;
      case Transform::asymmetric: return unscaled(i);
      case Transform::tf_half_pixel_for_nn: return unscaled(i + 0.5);
      case Transform::tf_crop_and_resize: break;
    }
    const double x = output > 1 ? roi_start * last + i * (roi_end - roi_start) * last / (output - 1)
                                : (roi_start + roi_end) * last / 2;
    return x >= 0 && x <= last ? std::optional(x) : std::nullopt;
  }
};

double rounded(double x, Rounding rounding) {
  if (rounding == Rounding::round_prefer_floor) return std::ceil(x - 0.5);
  if (rounding == Rounding::round_prefer_ceil) return std::floor(x + 0.5);
  return rounding == Rounding::floor ? std::floor(x) : std::ceil(x);
}

ResizedAxis resized_axis(const NodeView& node, int axis, const AxisMap& map) {
  // Opset 10 names no rounding. This is ONNX Runtime's.
  const Rounding legacy_rounding = map.scale.value() < 1 ? Rounding::ceil : Rounding::floor;
  const Rounding rounding = is_legacy(node) ? legacy_rounding : rounding_of(node);
  ResizedAxis resized{axis, node.flag_attr("antialias") ? std::max(1.0, 1 / map.scale.value()) : 1};
  resized.sources.resize(static_cast<size_t>(map.output));
  for (size_t i = 0; i < resized.sources.size(); ++i) {
    const std::optional<double> x = map.source(static_cast<double>(i));
    resized.sources[i] = x && map.wants_nearest ? std::clamp(rounded(*x, rounding), 0.0, map.input - 1) : x;
  }
  return resized;
}

/// Copies elements, so it serves every type. Positions without a source stay zero.
Tensor sampled_along(const Tensor& x, const ResizedAxis& resized) {
  const auto [outer, length, inner] = split_at(x.shape(), resized.axis);
  Shape shape = x.shape();
  shape[resized.axis] = std::ssize(resized.sources);
  Tensor y(x.dtype(), shape);
  int64_t next = 0;
  for (int64_t block = 0; block < outer; ++block) {
    for (const std::optional<double>& source : resized.sources) {
      if (source) copy_elements(y, next, x, (block * length + static_cast<int64_t>(*source)) * inner, inner);
      next += inner;
    }
  }
  return y;
}

/// Cells outside the axis repeat its edge, unless they are excluded.
Taps taps_within(const Filter& filter, double x, int64_t length, bool excludes_outside) {
  Taps taps = filter.taps_around(x);
  const auto is_outside = [&](const Tap& tap) { return tap.position < 0 || tap.position >= length; };
  if (excludes_outside && !std::ranges::all_of(taps, is_outside)) std::erase_if(taps, is_outside);
  double total = 0;
  for (const Tap& tap : taps) total += tap.weight;
  for (Tap& tap : taps) tap = {std::clamp<int64_t>(tap.position, 0, length - 1), tap.weight / total};
  return taps;
}

/// `x` and the result are float64.
Tensor interpolated_along(const NodeView& node, const Tensor& x, const ResizedAxis& resized) {
  const auto [outer, length, inner] = split_at(x.shape(), resized.axis);
  const Filter filter{resize_mode(node) == ResizeMode::cubic, node.float_attr("cubic_coeff_a", -0.75), resized.stretch};
  std::vector<Taps> all_taps;
  all_taps.reserve(resized.sources.size());
  for (const std::optional<double>& source : resized.sources) {
    all_taps.push_back(source ? taps_within(filter, *source, length, node.flag_attr("exclude_outside")) : Taps{});
  }
  Shape shape = x.shape();
  shape[resized.axis] = std::ssize(all_taps);
  Tensor y(DType::f64, shape);
  const double* values = x.values<double>().data();
  double* next = y.values<double>().data();
  for (int64_t block = 0; block < outer; ++block) {
    for (const Taps& taps : all_taps) {
      for (int64_t i = 0; i < inner; ++i) *next++ = weighted_sum(taps, values + block * length * inner + i, inner);
    }
  }
  return y;
}

/// Integers are rounded and saturated, as a cubic filter overshoots.
Tensor rounded_to(DType dtype, Tensor values) {
  if (is_integer(dtype)) {
    const auto lowest = static_cast<double>(lowest_integer(dtype));
    const double highest =
        std::floor(std::nextafter(std::ldexp(1, bit_width(dtype) - (is_unsigned(dtype) ? 0 : 1)), 0));
    for (double& value : values.values<double>()) value = std::clamp(std::nearbyint(value), lowest, highest);
  }
  return converted(values, dtype);
}

void extrapolate(const NodeView& node, Tensor& y, const ResizedAxis& resized) {
  if (std::ranges::find(resized.sources, std::optional<double>()) == resized.sources.end()) return;
  const double value = node.float_attr("extrapolation_value", 0);
  if (!(kNumbers | kBool).contains(y.dtype())) {
    if (value != 0) node.fail("extrapolation_value is {}, which cannot be stored as {}", value, y.dtype());
    return;
  }
  const AxisSplit split = split_at(y.shape(), resized.axis);
  for (int64_t i = 0; i < y.size(); ++i) {
    if (!resized.sources[i / split.inner % split.length]) set_double(y, i, value);
  }
}

void resize_reference(ReferenceContext& c) {
  if (c.output().size() == 0) return;
  const std::vector<ResizedAxis> axes = resized_axes(c);
  Tensor y = c.input(0);
  if (resize_mode(c) == ResizeMode::nearest) {
    for (const ResizedAxis& axis : axes) y = sampled_along(y, axis);
  } else if (!axes.empty()) {
    y = converted(y, DType::f64);
    for (const ResizedAxis& axis : axes) y = interpolated_along(c, y, axis);
    y = rounded_to(c.dtype(0), y);
  }
  for (const ResizedAxis& axis : axes) extrapolate(c, y, axis);
  c.set_output(0, y);
}

}  // namespace

ResizeMode resize_mode(const NodeView& node) {
  if (!is_legacy(node)) return static_cast<ResizeMode>(node.choice_attr("mode", {"nearest", "linear", "cubic"}));
  return node.choice_attr("mode", {"nearest", "linear", "bilinear"}) == 0 ? ResizeMode::nearest : ResizeMode::linear;
}

std::vector<ResizedAxis> resized_axes(const ShapeContext& c) {
  const Shape input = c.shape(0), output = c.output_shape();
  if (element_count(output) == 0) return {};
  const std::vector<int> axes = listed_axes(c);
  const std::vector<Scale> scales = scales_of(c, axes);
  const Transform transform = transform_of(c);
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    AxisMap map{.transform = transform,
                .scale = scales[i],
                .input = static_cast<double>(input[axes[i]]),
                .output = static_cast<double>(output[axes[i]]),
                .wants_nearest = resize_mode(c) == ResizeMode::nearest};
    if (transform == Transform::tf_crop_and_resize && is_given(c, kRoi)) {
      const std::vector<double> roi = c.doubles(kRoi);
      map.roi_start = roi[i];
      map.roi_end = roi[axes.size() + i];
    }
    if (!map.is_identity()) resized.push_back(resized_axis(c, axes[i], map));
  }
  std::ranges::sort(resized, {}, &ResizedAxis::axis);
  return resized;
}

void add_resize_ops(OpRegistry& ops) {
  const auto add = [&](OpDef def) {
    def.types = kNumbers | kBool | kString | kComplex;
    def.shape = resize_shape;
    def.reference = resize_reference;
    def.error = resize_error;
    ops.add(std::move(def));
  };
  add({.name = "Upsample", .attributes = "height_scale mode width_scale"});
  add({.name = "Upsample", .since = 7, .attributes = "mode scales"});
  add({.name = "Upsample", .since = 9, .inputs = {2}, .attributes = "mode"});
  add({.name = "Resize", .since = 10, .inputs = {2}, .attributes = "mode"});
  add({.name = "Resize",
       .since = 11,
       .inputs = {1, 4},
       .attributes = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
                     "keep_aspect_ratio_policy mode nearest_mode"});
}

}  // namespace twinrun
