// Midpoint-radius arithmetic, in which operators state their error rules. docs/error-bounds.md has the reasoning.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "twinrun/tensor.h"

namespace twinrun {

/// The radius of an element that may be anything, NaN included.
inline constexpr double kOpen = std::numeric_limits<double>::infinity();

/// An element of the reference, and how far from it a right implementation may be.
/// With a radius of 0, a NaN or an infinity is certain.
struct Ball {
  double mid = 0, radius = 0;

  bool is_open() const { return !(radius < kOpen); }
  double low() const { return is_open() ? -kOpen : mid - radius; }
  double high() const { return is_open() ? kOpen : mid + radius; }
  double magnitude() const { return std::abs(mid) + radius; }
  bool may_be(double x) const { return low() <= x && x <= high(); }
  bool overlaps(const Ball& other) const { return low() <= other.high() && other.low() <= high(); }
};

/// 0 between two NaNs or equal infinities, and infinite between one of those and anything else.
inline double float_distance(double a, double b) {
  if (std::isfinite(a) && std::isfinite(b)) return std::abs(a - b);
  return a == b || (std::isnan(a) && std::isnan(b)) ? 0 : kOpen;
}

/// Errors that are independent add as squares do. Unlike std::hypot this is fast, and may overflow to kOpen.
inline double in_quadrature(double a, double b) {
  const double root = std::sqrt(a * a + b * b);
  return root > 1e-150 ? root : a + b;
}

/// The ball around `mid` that holds what `a` and `b` allow. A result that is not finite is certain only if it hangs on
/// nothing inexact, or on no more than a sign that is known.
inline Ball settled(double mid, double radius, const Ball& a, const Ball& b, bool needs_signs) {
  if (std::isfinite(mid)) return {mid, radius < kOpen ? radius : kOpen};
  const auto is_certain_nan = [](const Ball& x) { return std::isnan(x.mid) && x.radius == 0; };
  const auto is_vague = [&](const Ball& x) { return x.is_open() || (needs_signs && x.radius > 0 && x.may_be(0)); };
  return {mid, !is_certain_nan(a) && !is_certain_nan(b) && (is_vague(a) || is_vague(b)) ? kOpen : 0};
}

/// These carry the operands' errors, and add no rounding.
inline Ball operator-(const Ball& a) { return {-a.mid, a.radius}; }
inline Ball operator+(const Ball& a, const Ball& b) { return settled(a.mid + b.mid, a.radius + b.radius, a, b, false); }
inline Ball operator*(const Ball& a, const Ball& b) {
  return settled(a.mid * b.mid, a.radius * b.magnitude() + std::abs(a.mid) * b.radius, a, b, true);
}
inline Ball operator/(const Ball& a, const Ball& b) {
  const double mid = a.mid / b.mid, room = std::abs(b.mid) - b.radius;
  return settled(mid, room > 0 ? (a.radius + std::abs(mid) * b.radius) / room : kOpen, a, b, true);
}

inline Ball square_root(const Ball& x) {
  const double mid = std::sqrt(x.mid);
  if (x.radius == 0 || x.high() < 0) return {mid};
  return {mid, x.low() >= 0 ? x.radius / (mid + std::sqrt(x.low())) : kOpen};
}

/// How far an implementation of a function may be from it, in unit roundoffs of the type that it is computed in.
struct Accuracy {
  double relative = 0;
  /// For a function that implementations compute as a difference, such as 1 + erf(x).
  double absolute = 0;
  /// The same, for one that they then multiply by the argument. These are float32's roundoffs in any type, since the
  /// standard gives such functions' constants in float32.
  double per_argument = 0;
  /// A relative change of the argument, as in reducing its range.
  double of_argument = 0;
  /// It is monotonic between its poles.
  bool has_poles = false;

  bool is_exact() const { return relative == 0; }
};

/// The rounding of one element type. Integers have none.
class Rounding {
 public:
  explicit Rounding(DType dtype);

  /// The unit roundoff of the type, and that of the type in which its sums and functions are computed.
  double unit = 0, working_unit = 0;
  /// A result this small may be lost: the least normal number, or in float16 the least of all.
  double tiny = 0, working_tiny = 0;
  double largest = kOpen, working_largest = kOpen;

  /// That of `operations` roundings in the working type, and of the last one, which the reference makes too.
  double error_of(double magnitude, double operations = 0) const {
    return (2 * unit + operations * working_unit) * magnitude + std::min(tiny, magnitude * kAnyToTiny);
  }
  Ball round(const Ball& x, double operations = 0) const {
    return std::isfinite(x.mid) ? Ball{x.mid, x.radius + error_of(x.magnitude(), operations)} : x;
  }
  /// For one of IEEE 754's basic operations, which is exact wherever its result is a normal number of the type.
  Ball round_unless_exact(const Ball& x) const { return x.radius == 0 && holds(x.mid) ? x : round(x); }

  template <class Function>
  Ball apply(const Function& f, const Ball& x, const Accuracy& accuracy) const {
    const double y = f(x.mid);
    if (x.is_open()) return {y, kOpen};
    if (!std::isfinite(x.mid)) return accuracy.is_exact() ? Ball{y} : round({y}, accuracy.relative);
    const double reach = x.radius + accuracy.of_argument * working_unit * std::abs(x.mid);
    double radius = 0;
    if (reach > 0) {
      const double below = f(x.mid - reach), above = f(x.mid + reach);
      radius = std::max(float_distance(y, below), float_distance(y, above));
      if (accuracy.has_poles && (reach > 1 || (below - y) * (above - y) > 0)) return {y, kOpen};
      // So wide an interval may hold a turning point.
      for (int i = -kProbes; reach > kNarrow && i <= kProbes; ++i)
        radius = std::max(radius, kBetweenProbes * float_distance(y, f(x.mid + reach * i / kProbes)));
    }
    if (accuracy.is_exact() || !std::isfinite(y)) return {y, radius};
    const double floor = working_unit * accuracy.absolute + 0x1p-24 * accuracy.per_argument * std::abs(x.mid);
    return round({y, radius + floor + (x.mid != 0 ? tiny : 0)}, accuracy.relative);
  }

 private:
  /// Takes any magnitude but 0 beyond `tiny`, without a branch that data full of zeros would mispredict.
  static constexpr double kAnyToTiny = 1e300;
  static constexpr int kProbes = 7;
  static constexpr double kNarrow = 0.125, kBetweenProbes = 1.25;

  bool holds(double x) const;

  DType dtype_;
};

}  // namespace twinrun
