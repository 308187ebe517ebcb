#include "ops/signal/fourier_error.h"

#include "ops/common/error_rules.h"
#include "runtime/core/elements.h"

namespace twinrun {
namespace {

/// The transform of the input's radii. The first bin of each line is their sum, with the transform's own weights.
std::vector<double> transformed_radii(const ErrorContext& c, int window) {
  std::vector<Value> inputs(c.input_count());
  inputs[0] = converted(c.bounded(0).radii.tensor(), DType::f64);
  if (window >= 0 && c.has_input(window)) {
    std::vector<double> weights = c.doubles(window);
    for (double& weight : weights) weight = std::abs(weight);
    inputs[window] = tensor_from(DType::f64, c.shape(window), weights);
  }
  return to_doubles(c.evaluate_with(inputs).front().tensor());
}

}  // namespace

void bound_fourier(ErrorContext& c, int axis, int64_t length, int window) {
  if (!c.is_exact_from(1)) return c.give_up();
  const Shape shape = c.output_shape();
  const std::vector<double> y = to_doubles(c.evaluate_with({}).front().tensor());
  const std::vector<double> radii = c.is_exact_from(0) ? std::vector<double>(y.size()) : transformed_radii(c, window);
  const int64_t bins = shape[axis], parts = shape.back(), inner = element_count(shape, axis + 1, shape.size() - 1);
  const auto line_of = [&](int64_t i) { return i / (bins * inner * parts) * inner + i / parts % inner; };

  // Butterflies mix every sample into every bin, so a bin's error follows the RMS of its own line.
  std::vector<double> squares(element_count(shape, 0, axis) * inner), carried(squares.size());
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    squares[line_of(i)] += y[i] * y[i] / static_cast<double>(bins);
    if (i / (inner * parts) % bins == 0) carried[line_of(i)] += std::abs(radii[i]);
  }
  // A plug-in may take the angles of its twiddle factors, which reach π times the length, in the working type.
  const Method* method = c.setting().method;
  const auto points = static_cast<double>(length);
  const double roundings =
      sum_roundings(points) + kLibrary.relative + (method != nullptr && method->takes_liberties ? 8 * points : 0);
  bound_each(c, [&, rounding = c.rounding()](int64_t i) {
    const double size = std::sqrt(squares[line_of(i)]) + std::abs(y[i]);
    const double radius = roundings * rounding.working_unit * size + carried[line_of(i)];
    return rounding.round({y[i], std::isfinite(radius) ? radius + points * rounding.working_tiny : kOpen});
  });
  ++c.bound().spread.sums;
}

}  // namespace twinrun
