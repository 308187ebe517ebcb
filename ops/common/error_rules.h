// Error rules that many operators share. See runtime/graph/error_context.h.
#pragma once

#include <array>
#include <span>

#include "runtime/core/shape.h"
#include "runtime/core/threads.h"
#include "runtime/graph/error_context.h"

namespace twinrun {

/// Functions as mathematical libraries compute them: within 8 ULP.
inline constexpr Accuracy kLibrary{.relative = 16};
/// Those that start by reducing the argument's range, as exp does.
inline constexpr Accuracy kExponential{.relative = 16, .of_argument = 2};
/// Those that take exp(x) from 1 or add it to 1, and those that then multiply by x.
inline constexpr Accuracy kSaturating{.relative = 16, .absolute = 8};
inline constexpr Accuracy kGated{.relative = 16, .per_argument = 8};

/// For results that every implementation must get exactly, if the inputs are exact.
void is_exact(ErrorContext& c);
/// For floats that are one product of exact numbers, as dequantized ones are.
void rounds_once(ErrorContext& c);
/// For operators that only move elements: those of input 0, of inputs 0 and 2, or of all.
void moves_first(ErrorContext& c);
void moves_first_and_third(ErrorContext& c);
void moves_all(ErrorContext& c);

/// For an operator that rounds nothing, and whose output 0 never falls as an element of input 0 rises.
void is_monotonic(ErrorContext& c);
/// The same for one that works element by element in steps, as Floor does. The result must be the step that some
/// value within its input's bound gives. `operations` counts the roundings that it makes before it decides.
void is_stepwise(ErrorContext& c, double operations = 0);

/// For an operator whose output 0 is a sum of elements of the inputs `data`, with weights of 1.
void bound_linear(ErrorContext& c, std::initializer_list<int> data);

/// Gives output 0 the ball `of(position)` for each element. Where that output holds no floats, the reference gives
/// the values, and `of` only the radii, if any input is inexact.
template <class Function>
void bound_each(ErrorContext& c, const Function& of) {
  constexpr int64_t kWork = 8;
  const DType dtype = c.output_type(0).dtype;
  if (!kFloats.contains(dtype)) c.run_reference();
  if (!kFloats.contains(dtype) && c.is_exact_from(0)) return;
  BallWriter writer(kFloats.contains(dtype) ? dtype : DType::f32, c.output_shape());
  parallel_for(writer.values().size(), kWork, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) writer.set(i, of(i));
  });
  if (kFloats.contains(dtype)) return c.set(0, writer);
  c.bound().radii = writer.radii();
}

/// The same, faster, for an operator of one or two inputs with a result of floats. `regular(a, b)` must give what
/// `general(a, b)` does wherever its operands and its result are finite, and should have no branches.
template <class Regular, class General>
void bound_each(ErrorContext& c, const Balls& a, const Balls& b, const Regular& regular, const General& general) {
  constexpr int64_t kBlock = 256;
  BallWriter writer(c.output_type(0).dtype, c.output_shape());
  const int64_t size = writer.values().size();
  parallel_for(ceil_div(size, kBlock), 4 * kBlock, [&](int64_t begin, int64_t end) {
    std::array<double, kBlock> a_mids, a_radii, b_mids, b_radii, mids, radii;
    for (int64_t first = begin * kBlock; first < end * kBlock; first += kBlock) {
      const int64_t count = std::min(kBlock, size - first);
      const bool are_finite =
          a.read(first, count, a_mids.data(), a_radii.data()) && b.read(first, count, b_mids.data(), b_radii.data());
      for (int64_t i = 0, regulars = are_finite ? count : 0; i < regulars; ++i) {
        const Ball y = regular(Ball{a_mids[i], a_radii[i]}, Ball{b_mids[i], b_radii[i]});
        mids[i] = y.mid;
        radii[i] = y.radius;
      }
      if (are_finite && writer.set(first, std::span(mids).first(count), std::span(radii).first(count))) continue;
      for (int64_t i = first; i < first + count; ++i) writer.set(i, general(a[i], b[i]));
    }
  });
  c.set(0, writer);
}

/// The rule of clamping to limits that are exact and no NaN.
void bound_clamped(ErrorContext& c, double low, double high);

/// For a quotient whose divisor, if it is 0, may have either sign.
inline Ball with_either_sign(const Ball& quotient, const Ball& divisor) {
  return divisor.mid == 0 && std::isinf(quotient.mid) ? Ball{quotient.mid, kOpen} : quotient;
}

/// The rule of a function of one element.
template <class Function>
void bound_function(ErrorContext& c, const Function& function, const Accuracy& accuracy) {
  if (accuracy.is_exact() && c.is_exact_from(0)) return c.run_reference();
  if (!c.is_exact_from(1)) return c.give_up();
  const Balls x(c.bounded(0));
  bound_each(c, [&, rounding = c.rounding()](int64_t i) {
    const Ball y = rounding.apply(function, x[i], accuracy);
    return accuracy.has_poles && !c.bounded(0).has_certain_zeros() ? with_either_sign(y, x[i]) : y;
  });
}

/// By how many unit roundoffs of its largest partial sum a sum of `terms` may be off. Roundings fall either way, and so
/// grow with the root of their number, but for the share `repeats` of pairs of terms that are equal and round alike.
inline double sum_roundings_by_roots(double root_of_terms, double root_of_repeats) {
  constexpr double kDeviations = 4;
  const double terms = root_of_terms * root_of_terms;
  return std::min(kDeviations * root_of_terms + terms * root_of_repeats / 2, terms + 1);
}
inline double sum_roundings(double terms, double repeats = 0) {
  return sum_roundings_by_roots(std::sqrt(terms), std::sqrt(repeats));
}

/// Up to this many errors are added as they are, even if they are independent.
inline constexpr int64_t kFewTerms = 32;

/// What independent errors, whose squares add up to `squares`, do to `sum`. Errors that are all of one sign after all
/// would grow as the sum does, against the root `size` of the sum of its terms' squares.
inline double carried_error(double squares, double sum, double size) {
  constexpr double kMargin = 3;
  return std::sqrt(squares) * (std::abs(sum) > kMargin * size ? std::abs(sum) / (kMargin * size) : 1);
}

/// A sum in any order, in the working type, before its last rounding. `spread` is that of the terms.
Ball sum_of(std::span<const Ball> terms, const Rounding& rounding, const Spread& spread);

/// The position of the partner with which term `index` of `count` is compared, to estimate how often terms repeat.
inline int64_t partner_of(int64_t index, int64_t count) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return (index + 1 + static_cast<int64_t>((((index + 1) * kGoldenRatio) >> 32) % (count - 1))) % count;
}

}  // namespace twinrun
