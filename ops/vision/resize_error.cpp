#include "ops/vision/resize_error.h"

#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/vision/resize.h"

namespace twinrun {
namespace {

/// For each position of the output, the largest of the `values` that it reads or would read if its coordinate were
/// rounded otherwise, times `gain`.
Tensor peaks_along(const Tensor& values, const ResizedAxis& axis, double support, double gain) {
  const auto [outer, length, inner] = split_at(values.shape(), axis.axis);
  Shape shape = values.shape();
  const int64_t count = shape[axis.axis] = std::ssize(axis.sources);
  Tensor result(DType::f64, shape);
  const std::span<const double> from = values.values<double>();
  const std::span<double> to = result.values<double>();
  for (int64_t row = 0; row < outer * count; ++row) {
    const std::optional<double>& source = axis.sources[row % count];
    if (!source) continue;
    const auto nearest = [&, length = length](double x) {
      return static_cast<int64_t>(std::clamp(x, 0.0, static_cast<double>(length - 1)));
    };
    const double reach = support * axis.stretch + 0.01;
    for (int64_t j = nearest(std::ceil(*source - reach)); j <= nearest(*source + reach); ++j) {
      for (int64_t i = 0; i < inner; ++i)
        to[row * inner + i] = std::max(to[row * inner + i], gain * from[(row / count * length + j) * inner + i]);
    }
  }
  return result;
}

}  // namespace

/// An interpolation's error is that of its weights, which follows the rounding of a coordinate, and so its size.
void resize_error(ErrorContext& c) {
  const ResizeMode mode = resize_mode(c);
  if (mode == ResizeMode::nearest && c.float_attr("extrapolation_value", 0) == 0) return moves_first(c);
  if (mode == ResizeMode::nearest || !c.is_exact_from(1) || c.output().size() == 0) return is_exact(c);
  if (!kFloats.contains(c.dtype(0))) {
    // The standard does not say how an interpolated integer is rounded.
    is_exact(c);
    c.bound().radii = uniform_radii(c.output(), 1);
    return;
  }
  const Balls x(c.bounded(0));
  std::vector<double> magnitudes(x.size()), given(x.size());
  for (int64_t i = 0; i < x.size(); ++i) {
    magnitudes[i] = std::isfinite(x.mid(i)) ? x[i].magnitude() : kOpen;
    given[i] = x[i].radius;
  }
  Tensor sizes = Tensor::of(c.shape(0), magnitudes), radii = Tensor::of(c.shape(0), given);
  // The magnitudes of a cubic's weights add up to more than 1.
  const double support = mode == ResizeMode::cubic ? 2 : 1, gain = mode == ResizeMode::cubic ? 2 : 1;
  const std::vector<ResizedAxis> axes = resized_axes(c);
  for (const ResizedAxis& axis : axes) {
    sizes = peaks_along(sizes, axis, support, gain);
    radii = peaks_along(radii, axis, support, gain);
  }
  const Shape shape = c.output_shape(), strides = strides_of(shape);
  const Balls y({c.evaluate_with({}).front()}), size({sizes}), radius({radii});
  bound_each(c, [&, rounding = c.rounding()](int64_t i) {
    double operations = 0;
    for (const ResizedAxis& axis : axes) {
      const double coordinate = axis.sources[i / strides[axis.axis] % shape[axis.axis]].value_or(0);
      operations += 8 * (support * axis.stretch + std::abs(coordinate));
    }
    return rounding.round(
        {y.mid(i), radius.mid(i) + (operations * rounding.working_unit + rounding.unit) * size.mid(i)});
  });
}

}  // namespace twinrun
