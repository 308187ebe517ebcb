#include "ops/common/error_rules.h"

#include "ops/common/lane_sums.h"
#include "runtime/core/elements.h"

namespace twinrun {
namespace {

struct Ends {
  Tensor low, high;
};

/// Output 0 at the lower and the upper end of input 0's bounds, and the radii that they make.
Ends bound_by_ends(ErrorContext& c, double operations) {
  const Balls x(c.bounded(0));
  const double slack = operations * Rounding(c.dtype(0)).working_unit;
  const auto at_end = [&](double side) {
    std::vector<double> ends(x.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      const Ball ball = x[i];
      ends[i] = ball.is_open()     ? side * kOpen
                : ball.radius == 0 ? ball.mid
                                   : ball.mid + side * (ball.radius + slack * ball.magnitude());
    }
    return c.evaluate_with({tensor_from(DType::f64, c.shape(0), ends)}).front().tensor();
  };
  Ends ends{at_end(-1), at_end(1)};
  const Tensor& y = c.output();
  std::vector<double> radii = to_doubles(y);
  const Balls low({ends.low}), high({ends.high});
  for (int64_t i = 0; i < y.size(); ++i)
    radii[i] = std::max(float_distance(radii[i], low.mid(i)), float_distance(radii[i], high.mid(i)));
  c.bound().radii = tensor_from(radius_type(y.dtype()), y.shape(), radii);
  return ends;
}

}  // namespace

void is_exact(ErrorContext& c) { c.is_exact_from(0) ? c.run_reference() : c.give_up(); }

void rounds_once(ErrorContext& c) {
  if (!c.is_exact_from(0)) return c.give_up();
  const Balls y({c.evaluate_with({}).front()});
  bound_each(c, [&, rounding = c.rounding()](int64_t i) { return rounding.round(y[i]); });
}

void moves_first(ErrorContext& c) {
  move_bounds(c, [](int input) { return input == 0; });
}

void moves_first_and_third(ErrorContext& c) {
  move_bounds(c, [](int input) { return input == 0 || input == 2; });
}

void moves_all(ErrorContext& c) {
  move_bounds(c, [](int) { return true; });
}

void is_monotonic(ErrorContext& c) {
  if (!c.is_exact_from(1)) return c.give_up();
  c.run_reference();
  if (!c.is_exact_from(0)) bound_by_ends(c, 0);
}

void is_stepwise(ErrorContext& c, double operations) {
  if (!c.is_exact_from(1)) return c.give_up();
  c.run_reference();
  c.bound().tipping = Tipping::edge;
  if (c.is_exact_from(0)) return;
  const Ends ends = bound_by_ends(c, operations);
  const Balls x(c.bounded(0));
  Tensor& radii = c.bound().radii.tensor();
  for (int64_t i = 0; i < x.size(); ++i) {
    if (x[i].is_open()) set_double(radii, i, kOpen);
  }
  // A float that stays in its type is rounded to a whole number. Any other result is a step by its type alone.
  const bool is_whole = c.dtype(0) == c.output().dtype();
  c.bound().admits = [ends, radii, is_whole](const Tensor& got, int64_t i) {
    const double y = get_double(got, i), a = get_double(ends.low, i), b = get_double(ends.high, i);
    return get_double(radii, i) == kOpen ||
           (std::min(a, b) <= y && y <= std::max(a, b) && (!is_whole || y == std::floor(y)));
  };
}

void bound_clamped(ErrorContext& c, double low, double high) {
  const auto clamped = [=](double x) { return std::min(std::max(x, low), high); };
  const auto regular = [=](const Ball& x, const Ball& /*unused*/) {
    const double y = clamped(x.mid);
    return Ball{y, std::max(y - clamped(x.mid - x.radius), clamped(x.mid + x.radius) - y)};
  };
  const auto general = [&, rounding = c.rounding()](const Ball& x, const Ball& /*unused*/) {
    return rounding.apply(clamped, x, {});
  };
  const Balls x(c.bounded(0));
  bound_each(c, x, Balls({Tensor(DType::f32, {})}), regular, general);
}

void bound_linear(ErrorContext& c, std::initializer_list<int> data) {
  const auto applied_to = [&](double (*part)(const Ball&)) {
    std::vector<Value> inputs(c.input_count());
    for (const int input : data) {
      const Balls x(c.bounded(input));
      std::vector<double> parts(x.size());
      for (int64_t i = 0; i < x.size(); ++i) parts[i] = part(x[i]);
      inputs[input] = tensor_from(DType::f64, c.shape(input), parts);
    }
    return to_doubles(c.evaluate_with(inputs).front().tensor());
  };
  const std::vector<double> sums = applied_to([](const Ball& x) { return x.mid; }),
                            counts = applied_to([](const Ball& x) { return x.magnitude() != 0 ? 1.0 : 0; }),
                            sizes = applied_to([](const Ball& x) { return std::isfinite(x.mid) ? x.magnitude() : 0; }),
                            radii = applied_to([](const Ball& x) { return x.radius; });
  bound_each(c, [&, rounding = c.rounding()](int64_t i) {
    if (!(sizes[i] + radii[i] < rounding.largest)) return Ball{sums[i], kOpen};
    // Such sums are often kept in the output itself, and so in its type.
    const double own = std::max(counts[i] - 1, 0.0) * (rounding.unit * sizes[i] + rounding.tiny);
    return std::isfinite(sums[i]) ? rounding.round_unless_exact({sums[i], radii[i] + own}) : Ball{sums[i]};
  });
  ++c.bound().spread.sums;
}

Ball sum_of(std::span<const Ball> terms, const Rounding& rounding, const Spread& spread) {
  const auto count = std::ssize(terms);
  const double unit = rounding.working_unit;
  double sum = 0, lowest = 0, highest = 0, sizes = 0, squares = 0, radii = 0, radius_squares = 0, nonzero = 0;
  bool is_whole = true, has_nan = false;
  for (const Ball& term : terms) {
    sum += term.mid;
    radii += term.radius;
    has_nan = has_nan || (std::isnan(term.mid) && term.radius == 0);
    if (!std::isfinite(term.mid)) continue;
    lowest = std::min(lowest, sum);
    highest = std::max(highest, sum);
    sizes += std::abs(term.mid);
    squares += term.mid * term.mid;
    radius_squares += term.radius * term.radius;
    nonzero += term.magnitude() > 0 ? 1 : 0;
    is_whole = is_whole && term.mid == std::floor(term.mid);
  }
  if (has_nan) return {sum};
  if (!(sizes + radii < rounding.working_largest)) return {sum, kOpen};
  if (!std::isfinite(sum) || (is_whole && radii == 0 && sizes * unit < 1)) return {sum};

  std::array<double, kSumLanes> lanes{};
  for (int64_t i = 0; i < count && count > kFewTerms; ++i) lanes[i % kSumLanes] += terms[i].mid;
  const double peak = std::max(highest - lowest, count > kFewTerms ? largest_lane_sum(lanes) : 0),
               size = std::sqrt(squares);
  double repeats = 0, absorbed = 0;
  for (int64_t i = 0; i < count && count > 1; ++i) {
    const double term = terms[i].mid;
    if (term != 0 && std::abs(term - terms[partner_of(i, count)].mid) <= unit * peak) repeats += 1 / nonzero;
    // A term far below the last place of the partial sum is lost whole, and such losses do not cancel.
    if (std::abs(term) < unit * peak) absorbed += std::abs(term);
  }
  const double own =
      unit * sum_roundings(nonzero, repeats) * in_quadrature(peak, size) + absorbed + nonzero * rounding.working_tiny;
  if (!spread.is_independent() || count <= kFewTerms) return {sum, own + radii};
  return {sum, in_quadrature(own, std::min(radii, carried_error(radius_squares, sum, size)))};
}

}  // namespace twinrun
