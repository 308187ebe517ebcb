#include "ops/nn/softmax.h"

#include <numeric>

#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/common/overflows.h"
#include "ops/math/reduce_errors.h"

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

/// The others' share of the total is what moves a result, so one that holds nearly all of it is nearly exact.
void bound_softmax(std::span<Ball> lane, const Rounding& rounding, const Spread& spread) {
  const Exponentials e = exponentials_of(lane, rounding);
  if (!(e.total.mid > 0) || e.total.is_open()) {
    std::ranges::fill(lane, Ball{kNaN, e.total.radius > 0 ? kOpen : 0});
    return;
  }
  double radii = 0, squares = 0;
  for (const Ball& term : e.terms) {
    radii += term.radius;
    squares += term.radius * term.radius;
  }
  constexpr double kLinear = 0.01;
  const bool is_independent = spread.is_independent() && radii < kLinear * e.total.mid;
  for (size_t i = 0; i < lane.size(); ++i) {
    const auto [own, own_radius] = e.terms[i];
    const double y = own / e.total.mid, rest = std::max(e.total.mid - own, 0.0);
    const double rest_radius =
        is_independent ? std::sqrt(std::max(squares - own_radius * own_radius, 0.0)) : radii - own_radius;
    const double room = e.total.mid - own_radius - rest_radius;
    const double carried = room > 0 ? (own_radius * rest + own * rest_radius) / (e.total.mid * room) : 1;
    lane[i] =
        rounding.round({y, std::min(carried, 1.0) + y * e.total.radius / e.total.mid + 4 * rounding.working_tiny}, 4);
  }
}

/// Scores that have overflowed downwards give 0 in any type, unless their whole lane is nearly as low.
std::optional<Bounded> with_certain_masks(const ErrorContext& c) {
  if (c.bounded(0).is_exact()) return std::nullopt;
  const Balls x(c.bounded(0));
  const auto [outer, length, inner] = softmax_lanes(c);
  const double floor = -c.rounding().largest / 4;
  std::optional<Bounded> settled;
  for (int64_t lane = 0; lane < outer * inner; ++lane) {
    const int64_t first = lane / inner * length * inner + lane % inner, end = first + length * inner;
    bool has_ordinary_score = false;
    for (int64_t i = first; i < end && !has_ordinary_score; i += inner) has_ordinary_score = x[i].low() > floor;
    for (int64_t i = first; i < end && has_ordinary_score; i += inner) {
      if (!(x.mid(i) < 0) || !has_overflowed(x, i)) continue;
      if (!settled) settled.emplace(c.bounded(0)).radii = c.bounded(0).radii.tensor().clone();
      set_double(settled->radii.tensor(), i, 0);
    }
  }
  return settled;
}

void softmax_error(ErrorContext& c) {
  if (const std::optional<Bounded> scores = with_certain_masks(c))
    return c.set(0, evaluate_bounded(c.node(), std::array{&*scores}, c.setting()).front());
  transform_lanes(c, softmax_lanes(c), [&, rounding = c.rounding()](std::span<Ball> lane) {
    Lane exact(lane.size());
    std::ranges::transform(lane, exact.begin(), &Ball::mid);
    softmax(exact);
    bound_softmax(lane, rounding, c.bounded(0).spread);
    for (size_t i = 0; i < lane.size(); ++i) lane[i].mid = exact[i];
  });
}

void log_softmax_error(ErrorContext& c) {
  transform_lanes(c, softmax_lanes(c), [&, rounding = c.rounding()](std::span<Ball> lane) {
    Lane exact(lane.size());
    std::ranges::transform(lane, exact.begin(), &Ball::mid);
    log_softmax(exact);
    // It holds the rounding of the peak too, for implementations that subtract both at once.
    const double shared = log_sum_exp_of(lane, rounding, {}).radius;
    for (size_t i = 0; i < lane.size(); ++i) {
      const double radius = shared + lane[i].radius;
      lane[i] =
          std::isfinite(exact[i]) ? rounding.round({exact[i], radius}, 2) : Ball{exact[i], radius < kOpen ? 0 : kOpen};
    }
  });
}

void hardmax_error(ErrorContext& c) {
  c.bound().tipping = Tipping::tie;
  if (c.is_exact_from(0)) return c.run_reference();
  transform_lanes(c, softmax_lanes(c), [](std::span<Ball> lane) {
    Lane exact(lane.size());
    std::ranges::transform(lane, exact.begin(), &Ball::mid);
    hardmax(exact);
    const double floor = std::ranges::max(lane, {}, &Ball::low).low();
    const auto may_win = [&](const Ball& x) { return !(x.high() < floor); };
    const bool is_close = std::ranges::count_if(lane, may_win) > 1;
    for (size_t i = 0; i < lane.size(); ++i) lane[i] = {exact[i], is_close && may_win(lane[i]) ? 1.0 : 0};
  });
}

void lanes_shape(ShapeContext& c) {
  same_shape(c);
  c.axis(c.int_attr("axis", c.opset() < 13 ? 1 : -1), c.rank(0));
}

void add_lane_op(OpRegistry& ops, std::string_view name, void (*transform)(Lane&), void (*error)(ErrorContext&)) {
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
  ops.add({.name = name,
           .attributes = "axis",
           .types = kFloats,
           .shape = lanes_shape,
           .reference = reference,
           .error = error});
}

}  // namespace

void add_softmax_ops(OpRegistry& ops) {
  add_lane_op(ops, "Softmax", softmax, softmax_error);
  add_lane_op(ops, "LogSoftmax", log_softmax, log_softmax_error);
  add_lane_op(ops, "Hardmax", hardmax, hardmax_error);
}

}  // namespace twinrun
