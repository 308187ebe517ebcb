#include "ops/math/arithmetic_errors.h"

#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/common/overflows.h"

namespace twinrun {
namespace {

template <class Function>
void bound_pairs(ErrorContext& c, const Function& function) {
  if (!is_float(c.dtype(0)) && c.is_exact_from(0)) return c.run_reference();
  const Balls a(c.bounded(0), c.output_shape()), b(c.bounded(1), c.output_shape());
  bound_each(c, [&](int64_t i) { return function(a[i], b[i]); });
}

/// For float32, `regular` gives the same without branches: see `bound_each`.
template <class Regular, class General>
void bound_pairs(ErrorContext& c, const Regular& regular, const General& general) {
  if (c.dtype(0) != DType::f32) return bound_pairs(c, general);
  bound_each(c, Balls(c.bounded(0), c.output_shape()), Balls(c.bounded(1), c.output_shape()), regular, general);
}

/// `Rounding::round_unless_exact` for a finite float32, with `roundings` times its error.
Ball round_float32(const Ball& y, const Rounding& rounding, double roundings = 1) {
  const double size = std::abs(y.mid),
               off = y.radius + std::abs(y.mid - static_cast<float>(y.mid)) + (size < rounding.tiny ? size : 0);
  return {y.mid, off > 0 ? y.radius + roundings * rounding.error_of(y.magnitude()) : 0};
}

std::vector<Balls> all_inputs(const ErrorContext& c) {
  std::vector<Balls> inputs;
  inputs.reserve(c.input_count());
  for (int i = 0; i < c.input_count(); ++i) inputs.emplace_back(c.bounded(i), c.output_shape());
  return inputs;
}

/// A product that is scaled or added to may still have started from what is added later.
void keep_addend_roundings(ErrorContext& c) {
  c.bound().spread.addend_roundings =
      std::max(c.bounded(0).spread.addend_roundings, c.bounded(1).spread.addend_roundings);
}

/// An overflow stays one unless the other term is large enough to undo it.
void keep_overflows(ErrorContext& c, double sign) {
  if (!is_float(c.dtype(0)) || !c.bound().radii.is_tensor()) return;
  Tensor& radii = c.bound().radii.tensor();
  if (radii.dtype() == DType::f32 && std::ranges::count(radii.values<float>(), static_cast<float>(kOpen)) == 0) return;
  const Balls a(c.bounded(0), c.output_shape()), b(c.bounded(1), c.output_shape());
  const Rounding rounding = c.rounding();
  const auto keeps = [&](double infinity, const Ball& term) {
    return (infinity > 0 ? -term.low() : term.high()) < rounding.largest / 4;
  };
  for (int64_t i = 0; i < radii.size(); ++i) {
    const Ball x = with_certain_overflow(a, i),
               y = sign > 0 ? with_certain_overflow(b, i) : -with_certain_overflow(b, i);
    if ((has_overflowed(a, i) && keeps(x.mid, y)) || (has_overflowed(b, i) && keeps(y.mid, x)))
      set_double(radii, i, overflow(x.mid + y.mid).radius);
  }
}

void bound_addition(ErrorContext& c, double sign) {
  const Spread &first = c.bounded(0).spread, &second = c.bounded(1).spread;
  const bool are_independent = first.sums != second.sums && !first.has_jumps && !second.has_jumps;
  const Rounding rounding = c.rounding();
  const double cross = are_independent ? 0 : 2, first_start = first.addend_roundings * rounding.working_unit,
               second_start = second.addend_roundings * rounding.working_unit;
  const auto carried = [=](const Ball& a, const Ball& b) {
    const double started = first_start * std::abs(b.mid) + second_start * std::abs(a.mid);
    const double radius =
        std::sqrt(a.radius * a.radius + cross * a.radius * b.radius + b.radius * b.radius + started * started);
    // Constants may be added up ahead of a run, in another order.
    return Ball{a.mid + sign * b.mid,
                a.radius + b.radius > 0 ? radius + rounding.unit * std::min(std::abs(a.mid), std::abs(b.mid)) : 0};
  };
  bound_pairs(
      c, [=](const Ball& a, const Ball& b) { return round_float32(carried(a, b), rounding); },
      [&](const Ball& a, const Ball& b) {
        const Ball linear = a + Ball{sign * b.mid, b.radius}, y = carried(a, b);
        // In float64 the squares may leave the range.
        return rounding.round_unless_exact(std::isfinite(y.mid + y.radius) && y.radius > linear.radius / 2 ? y
                                                                                                           : linear);
      });
  if (!c.is_exact_from(0)) keep_overflows(c, sign);
  keep_addend_roundings(c);
}

void bound_total(ErrorContext& c, double divisor) {
  const std::vector<Balls> inputs = all_inputs(c);
  const auto count = static_cast<double>(inputs.size());
  double started = 0;
  for (int i = 0; i < c.input_count(); ++i) started = std::max(started, c.bounded(i).spread.addend_roundings);
  bound_each(c, [&, rounding = c.rounding()](int64_t i) {
    Ball sum;
    double sizes = 0;
    for (const Balls& input : inputs) {
      sum = sum + input[i];
      sizes += std::isfinite(input.mid(i)) ? std::abs(input.mid(i)) : 0;
    }
    if (sizes > rounding.largest) return Ball{sum.mid / divisor, kOpen};
    const double own = ((count - 1) * rounding.unit + started * rounding.working_unit) * sizes;
    return rounding.round_unless_exact((sum + Ball{0, own}) / Ball{divisor});
  });
}

void bound_extreme(ErrorContext& c, double (*pick)(double, double)) {
  if (c.is_exact_from(0)) return c.run_reference();
  const std::vector<Balls> inputs = all_inputs(c);
  bound_each(c, [&](int64_t i) {
    Ball y = with_certain_overflow(inputs.front(), i);
    for (const Balls& input : std::span(inputs).subspan(1)) {
      const Ball x = with_certain_overflow(input, i);
      const double mid = pick(y.mid, x.mid);
      const double radius =
          std::max(float_distance(mid, pick(y.low(), x.low())), float_distance(mid, pick(y.high(), x.high())));
      y = {mid, y.is_open() || x.is_open() ? kOpen : radius};
    }
    const auto is_overflow = [i](const Balls& input) { return has_overflowed(input, i); };
    return std::isinf(y.mid) && y.radius == 0 && std::ranges::any_of(inputs, is_overflow) ? overflow(y.mid) : y;
  });
}

}  // namespace

void add_error(ErrorContext& c) { bound_addition(c, 1); }
void subtract_error(ErrorContext& c) { bound_addition(c, -1); }

void multiply_error(ErrorContext& c) {
  const Rounding rounding = c.rounding();
  bound_pairs(
      c,
      [=](const Ball& a, const Ball& b) {
        return round_float32({a.mid * b.mid, a.radius * b.magnitude() + std::abs(a.mid) * b.radius}, rounding);
      },
      [&](const Ball& a, const Ball& b) { return rounding.round_unless_exact(a * b); });
  keep_addend_roundings(c);
}

/// A division may become a multiplication by a rounded reciprocal.
void divide_error(ErrorContext& c) {
  if (!is_float(c.dtype(0))) return is_exact(c);
  const Rounding rounding = c.rounding();
  const auto regular = [=](const Ball& a, const Ball& b) {
    const double y = a.mid / b.mid, room = std::max(std::abs(b.mid) - b.radius, 0.0);
    return round_float32({y, (a.radius + std::abs(y) * b.radius) / room}, rounding, 2);
  };
  bound_pairs(c, regular, [&](const Ball& a, const Ball& b) {
    const Ball y = rounding.round_unless_exact(c.bounded(1).has_certain_zeros() ? a / b : with_either_sign(a / b, b));
    return y.radius > 0 ? rounding.round(y) : y;
  });
  keep_addend_roundings(c);
}

void sum_error(ErrorContext& c) { c.input_count() == 2 ? add_error(c) : bound_total(c, 1); }
void mean_error(ErrorContext& c) { bound_total(c, c.input_count()); }
void max_error(ErrorContext& c) { bound_extreme(c, max_or_nan); }
void min_error(ErrorContext& c) { bound_extreme(c, min_or_nan); }

/// The remainder itself is exact. It may wrap round wherever its operands' errors reach a multiple of the divisor.
void mod_error(ErrorContext& c) {
  if (!is_float(c.dtype(0))) return is_exact(c);
  const Balls y({c.evaluate_with({}).front()}), a(c.bounded(0), c.output_shape()), b(c.bounded(1), c.output_shape());
  bound_each(c, [&, rounding = c.rounding()](int64_t i) {
    if (a[i].radius + b[i].radius == 0) return c.flag_attr("fmod") ? y[i] : rounding.round(y[i]);
    const double radius = a[i].radius + b[i].radius * (std::abs(a.mid(i) / b.mid(i)) + 1), rest = std::abs(y.mid(i));
    const bool is_inside = radius < rest && rest + radius < std::abs(b.mid(i)) - b[i].radius;
    return rounding.round({y.mid(i), is_inside ? radius : kOpen});
  });
}

/// Implementations take exp(b × log a), whose argument's rounding grows with the logarithm of the result.
void pow_error(ErrorContext& c) {
  if (!is_float(c.dtype(0))) return is_exact(c);
  bound_pairs(c, [rounding = c.rounding()](const Ball& a, const Ball& b) {
    const double y = std::pow(a.mid, b.mid);
    if (a.is_open() || b.is_open() || (a.radius > 0 && a.may_be(0) && b.low() < 0)) return Ball{y, kOpen};
    double radius = 0;
    if (b.radius == 0 && b.mid == 2) return rounding.round_unless_exact(a * a);
    if (a.radius + b.radius > 0) {
      if (b.radius > 0 && a.low() < 0) return Ball{y, kOpen};
      for (const double base : {a.low(), a.high()}) {
        for (const double exponent : {b.low(), b.high()})
          radius = std::max(radius, float_distance(y, std::pow(base, exponent)));
      }
    }
    if (y == 0) return Ball{y, radius + (a.mid != 0 ? rounding.tiny : 0)};
    return rounding.round({y, radius}, kLibrary.relative + 4 * std::abs(std::log(std::abs(y))));
  });
}

void prelu_error(ErrorContext& c) {
  bound_pairs(c, [rounding = c.rounding()](const Ball& x, const Ball& slope) {
    if (!(x.low() < 0)) return x;
    const Ball scaled = rounding.round_unless_exact(x * slope);
    return Ball{x.mid < 0 ? scaled.mid : x.mid, x.high() < 0 ? scaled.radius : std::max(scaled.radius, x.radius)};
  });
}

}  // namespace twinrun
