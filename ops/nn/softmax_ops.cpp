#include "ops/nn/softmax.h"

#include <numeric>

#include "ops/common/op.h"

namespace twinrun {
namespace {

using Lane = std::vector<double>;

/// Subtracts the largest element, and returns the sum of the exponentials. One NaN makes the whole lane NaN.
double shift_and_sum(Lane& lane) {
  const double peak = std::accumulate(lane.begin(), lane.end(), -kInfinity, max_or_nan);
  double total = 0;
  for (double& x : lane) total += std::exp(x -= peak);
  return total;
}

void softmax(Lane& lane) {
  const double total = shift_and_sum(lane);
  for (double& x : lane) x = std::exp(x) / total;
}

void log_softmax(Lane& lane) {
  shift_and_sum(lane);
  // The peak's own 1 is left out, since it would swallow the small terms that make up the peak's result.
  const auto peak = std::ranges::find(lane, 0.0);
  double rest = 0;
  for (auto x = lane.begin(); x != lane.end(); ++x) rest += x != peak ? std::exp(*x) : 0;
  const double log_total = std::log1p(rest);
  for (double& x : lane) x -= log_total;
}

void hardmax(Lane& lane) {
  const auto first_peak =
      std::ranges::max_element(lane, [](double a, double b) { return !std::isnan(a) && !(b <= a); });
  std::ranges::fill(lane, 0);
  *first_peak = 1;
}

void lanes_shape(ShapeContext& c) {
  same_shape(c);
  c.axis(c.int_attr("axis", c.opset() < 13 ? 1 : -1), c.rank(0));
}

void add_lane_op(OpRegistry& ops, std::string_view name, void (*transform)(Lane&)) {
  const auto reference = [transform](ReferenceContext& c) {
    const auto [outer, length, inner] = softmax_lanes(c);
    std::vector<double> values = c.doubles(0);
    if (values.empty()) return;
    Lane lane(length);
    for (int64_t i = 0; i < outer * inner; ++i) {
      double* first = values.data() + i / inner * length * inner + i % inner;
      for (int64_t j = 0; j < length; ++j) lane[j] = first[j * inner];
      transform(lane);
      for (int64_t j = 0; j < length; ++j) first[j * inner] = lane[j];
    }
    c.store(0, values);
  };
  ops.add({.name = name, .attributes = "axis", .types = kFloats, .shape = lanes_shape, .reference = reference});
}

}  // namespace

void add_softmax_ops(OpRegistry& ops) {
  add_lane_op(ops, "Softmax", softmax);
  add_lane_op(ops, "LogSoftmax", log_softmax);
  add_lane_op(ops, "Hardmax", hardmax);
}

}  // namespace twinrun
