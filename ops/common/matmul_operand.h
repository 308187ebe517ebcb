#pragma once

#include <vector>

#include "ops/common/matmul_error.h"

namespace twinrun {

/// A panel, with what each of its lines brings to the bound of every sum that it takes part in.
class MatMulOperand {
 public:
  using Vector = std::vector<double>;

  struct Specials {
    bool has_nan = false, has_infinity = false, is_open = false;
  };

  /// Smaller `squares` than this are left out, so that their products stay within float32's range.
  static constexpr double kLeastSquare = 1e-18;

  MatMulOperand(const Factor& factor, int64_t depth, const Rounding& rounding)
      : factor_(factor), depth_(depth), rounding_(rounding) {}

  void load(int64_t product, int64_t first, int64_t width);

  /// `term(|value|, radius)` for each element, with 0 for what is not finite.
  template <class Term>
  const Vector& mapped(const Term& term) {
    mapped_.resize(panel.values.size());
    for (size_t i = 0; i < mapped_.size(); ++i) {
      const double x = term(std::abs(panel.values[i]), is_inexact ? panel.radii[i] : 0);
      mapped_[i] = x < kOpen ? x : 0;
    }
    return mapped_;
  }

  /// The terms from `begin` to `end`, counted tap by tap.
  const Vector& by_tap(int64_t begin, int64_t end);

  double weight_at(int64_t at) const { return weigher_(sizes()[at]); }

  Panel panel;
  /// Its values as int16 holds them, and a step for each that is near enough to a tie to be rounded the other way.
  /// Empty unless the factor `is_int16`, and so is `steps`.
  Vector in_int16, ties;
  /// Of each element's weight, over its line's entry in `scales`.
  std::vector<float> squares;
  bool is_inexact = false, drops_squares = false;

  // These have an entry for each line.
  /// The number of its terms that are not 0, and the root of that.
  Vector nonzero, roots;
  /// The root of the share of its pairs that are equal, or too close for a rounding to tell apart.
  Vector repeats;
  /// The share of a sum that is lost with its terms below the last place of the largest.
  Vector absorbed;
  /// What its elements' own roundings add, per unit of the root of the sum of the terms' squares.
  Vector noise;
  /// The magnitude of its mean, and its largest weight.
  Vector means, scales;
  /// How far its sum strays in the lanes of a vector.
  Vector excursions;
  /// Its Euclidean norm, where the factor needs that, and what 1 in int16 stands for.
  Vector norms, steps;
  /// Empty if all is finite.
  std::vector<Specials> specials;

 private:
  /// What stands for an operand's magnitude in the squares of the terms. A subnormal one may be read as 0, which is an
  /// error as large as its term.
  struct Weigher {
    double tiny, per_unit;

    double operator()(double x) const {
      const double size = std::abs(x), weight = size * (size < tiny ? per_unit : 1);
      return weight < kOpen ? weight : 0;
    }
  };

  const double* sizes() const { return (factor_.has_sizes ? panel.sizes : panel.values).data(); }

  /// Returns whether all elements and radii are finite.
  bool measure();
  void note_norms();
  void round_to_int16();
  void note_excursions();
  void square();
  void note_specials();
  void count_repeats();
  void note_noise();

  const Factor& factor_;
  int64_t depth_, product_ = -1, first_ = -1;
  Rounding rounding_;
  Weigher weigher_{rounding_.working_tiny, 1 / rounding_.working_unit};
  Vector mapped_, lane_sums_;
};

}  // namespace twinrun
