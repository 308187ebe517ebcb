#include "tools/verify/bound_check.h"

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"

namespace twinrun {
namespace {

class BoundChecker {
 public:
  BoundChecker(const Bounded& expected, BoundCheck& result, double rtol, double atol)
      : expected_(expected), result_(result), comparison_(result.comparison), rtol_(rtol), atol_(atol) {}

  void add(const Value& value, const Value& radii, const Value& got, Shape path) {
    const bool has_radii = radii.kind() != Value::Kind::none;
    if (value.kind() == Value::Kind::tensor) return add_numbers({value, radii}, got.tensor(), path);
    if (value.kind() == Value::Kind::map)
      return add(value.map_values(), has_radii ? radii.map_values() : Value(), got.map_values(), path);
    if (value.kind() != Value::Kind::sequence) return;
    path.push_back(0);
    for (size_t i = 0; i < value.items().size(); ++i, ++path.back())
      add(value.items()[i], has_radii ? radii.items()[i] : Value(), got.items()[i], path);
  }

 private:
  void add_numbers(const Bounded& part, const Tensor& got, const Shape& path) {
    const Balls expected(part), actual({got});
    const Rounding rounding(got.dtype());
    const bool are_floats = is_float(got.dtype());
    double sensitivity = result_.sensitivity.value_or(kOpen);
    for (int64_t i = 0; i < got.size(); ++i) {
      const double mid = expected.mid(i), y = actual.mid(i), radius = expected.radius(i), size = std::abs(mid);
      double error = float_distance(mid, y);
      // Doubles do not hold all integers.
      if (!are_floats && error == 0 && size >= 0x1p53 && get_bits(part.value.tensor(), i) != get_bits(got, i))
        error = 1;
      if (radius < kOpen && size > 0 && size < kOpen) {
        const double allowed = std::max(radius, atol_ + rtol_ * size);
        const double reach = allowed + (error <= allowed ? error : 0) + 2 * rounding.unit * size;
        if (reach < sensitivity * size) sensitivity = reach / size;
      } else if (radius == kOpen && (!expected_.admits || expected_.tipping != Tipping::tie)) {
        ++comparison_.unbounded;
      }
      if (error == 0) continue;
      ++result_.different;
      // A result at the end of the type's range may have overflowed.
      const bool may_overflow = std::isinf(y) && mid * y > 0 && size + radius > rounding.largest;
      const bool is_right = expected_.admits ? expected_.admits(got, i) : error <= radius || may_overflow;
      if (is_right && error < kOpen && !expected_.admits && are_floats)
        comparison_.share_of_bound = std::max(comparison_.share_of_bound, error / radius);
      if (!is_right && !(error < kOpen && error <= atol_ + rtol_ * size))
        note_failure({path, mid, y, error}, radius, i, got);
    }
    if (sensitivity < kOpen) result_.sensitivity = sensitivity;
  }

  void note_failure(ElementError element, double radius, int64_t position, const Tensor& got) {
    ++comparison_.failures;
    if (element.error == kOpen) ++comparison_.non_finite_failures;
    const double share = radius > 0 && radius < kOpen ? element.error / radius : kOpen;
    if (comparison_.failures > 1 &&
        std::pair(share, element.error) <= std::pair(comparison_.share_of_bound, comparison_.worst_failure.error))
      return;
    for (const int64_t index : unravel(position, got.shape())) element.at.push_back(index);
    comparison_.share_of_bound = share;
    comparison_.atol = element.error > radius ? radius : 0;
    comparison_.worst_failure = std::move(element);
  }

  const Bounded& expected_;
  BoundCheck& result_;
  Comparison& comparison_;
  double rtol_, atol_;
};

/// Settles a tensor that is within both its bounds and the tolerance.
std::optional<BoundCheck> check_quickly(const Bounded& expected, const Value& got, const Tolerance& tolerance) {
  if (!expected.value.is_tensor() || !got.is_tensor() || expected.is_unknown) return std::nullopt;
  const Tensor& values = expected.value.tensor();
  const std::optional<Survey> s =
      survey(values, got.tensor(), expected.is_exact() ? nullptr : &expected.radii.tensor());
  if (!s || s->share > (expected.admits ? 0 : 1)) return std::nullopt;
  std::optional<Comparison> c = compare(values, got.tensor(), *s, tolerance);
  if (!c) return std::nullopt;
  c->rtol = c->atol = 0;
  c->share_of_bound = s->share;
  return BoundCheck{*c, s->reach < kOpen ? s->reach + 2 * Rounding(DType::f32).unit : 0,
                    static_cast<int64_t>(s->different)};
}

}  // namespace

BoundCheck check_bounds(const Bounded& expected, const Value& got, const Tolerance& tolerance, bool excuses) {
  if (const std::optional<BoundCheck> quick = excuses ? std::nullopt : check_quickly(expected, got, tolerance))
    return *quick;
  BoundCheck result{compare(expected.value, got, tolerance)};
  Comparison& c = result.comparison;
  result.beyond_tolerance = std::max<int64_t>(c.failures, c.ok() ? 0 : 1);
  const bool has_no_numbers = (kString | kComplex).contains(expected.value.dtype());
  if (expected.is_unknown || (has_no_numbers && !expected.is_exact())) {
    result.different = std::max<int64_t>(result.beyond_tolerance, c.largest.error > 0 ? 1 : 0);
    c = {.elements = c.elements,
         .largest = c.largest,
         .relative_rms_error = c.relative_rms_error,
         .unbounded = c.elements};
    return result;
  }
  if (has_no_numbers || !c.mismatch.empty() || got.kind() == Value::Kind::none) {
    result.sensitivity = c.rtol;
    return result;
  }
  BoundChecker checker(expected, result, excuses ? c.rtol : 0, excuses ? c.atol : 0);
  c = {.elements = c.elements, .largest = c.largest, .relative_rms_error = c.relative_rms_error};
  checker.add(expected.value, expected.radii, got, {});
  // No relative change moves a 0, and an index is a winner or is not.
  if (!result.sensitivity && c.unbounded == 0) result.sensitivity = 0;
  return result;
}

}  // namespace twinrun
