// The error rule of sums of products, for every operator that is a matmul at heart.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/graph/error_context.h"

namespace twinrun {

/// Some rows of a left operand, or columns of a right one, for its reader to fill. Term `t` of line `i` is at
/// `t * width + i`.
struct Panel {
  int64_t width = 0;
  std::vector<double> values;
  /// Empty unless the factor is inexact.
  std::vector<double> radii;
  /// Empty unless the factor `has_sizes`: what stands for each term's magnitude in the rounding of the sum.
  std::vector<double> sizes;

  void set(int64_t at, const Ball& ball) {
    values[at] = ball.mid;
    if (!radii.empty()) radii[at] = ball.radius;
  }
};

/// One operand of a stack of matmuls.
struct Factor {
  int64_t lines = 0;
  bool is_exact = true;
  Spread spread;
  /// If it is positive, each element may be rounded once more, with this unit roundoff, as when a scale is folded in.
  double unit = 0;
  bool has_sizes = false;
  /// The terms of a convolution go channel by channel, with this many for each. An implementation may go tap by tap.
  int64_t taps = 1;
  /// Each line may be scaled by its norm and rounded to int16.
  bool is_int16 = false;
  /// See ErrorPattern. Both operands have the same.
  double norm_roundings = 0;
  /// Fills the panel from line `first` on, for the matmul with this number. Threads call it at once.
  std::function<void(int64_t product, int64_t first, Panel& panel)> read;
};

/// A factor whose term `t` of line `i` is element `starts[product] + i * line_step + t * term_step`.
Factor strided_factor(const Bounded& operand, int64_t lines, int64_t depth, std::vector<int64_t> starts,
                      int64_t line_step, int64_t term_step);

/// Part of a row of the results, from column `first` on.
struct RowOfSums {
  int64_t product, row, first;
  std::span<double> mids, radii;

  /// Adds one addend to all, or one to each, and rounds. See `with_addend`.
  void finish(std::span<const double> addends, std::span<const double> addend_radii, double roundings,
              const Rounding& rounding) const;
  void copy_to(Ball* balls) const {
    for (size_t i = 0; i < mids.size(); ++i) balls[i] = {mids[i], radii[i]};
  }
};

/// Threads call it at once, for different parts.
using RowSink = std::function<void(const RowOfSums&)>;

/// Computes the sums in float64, with their bounds before the last rounding.
void bound_matmuls(const Factor& left, const Factor& right, int64_t products, int64_t depth, const Rounding& rounding,
                   const RowSink& sink);

/// `sum + addend`, where an implementation may start its sum from the addend.
Ball with_addend(const Ball& sum, const Ball& addend, double roundings, const Rounding& rounding);

/// Makes `written` output 0, as the result of sums of `depth` terms.
void set_products(ErrorContext& c, const BallWriter& written, int64_t depth);

}  // namespace twinrun
