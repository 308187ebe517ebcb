// The error rules of reductions, which operators that contain one use too.
#pragma once

#include <span>
#include <vector>

#include "ops/common/error_rules.h"
#include "runtime/core/shape.h"

namespace twinrun {

/// Bounds the reduction of one lane, before its last rounding. `sum_of` is one too.
using LaneRule = Ball (*)(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread);

Ball mean_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread);
Ball product_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread);
Ball sum_of_squares_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread);
Ball l1_norm_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread);
Ball l2_norm_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread);
Ball log_sum_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread);
Ball log_sum_exp_of(std::span<const Ball> lane, const Rounding& rounding, const Spread& spread);

/// exp(x - peak) for each element of a lane.
struct Exponentials {
  double peak = 0;
  std::vector<Ball> terms;
  /// Its radius is that of its own rounding alone; open, if a term is.
  Ball total;
};
Exponentials exponentials_of(std::span<const Ball> lane, const Rounding& rounding);

/// For an operator each of whose results comes from a run of elements of `lanes`.
void bound_lanes(ErrorContext& c, const Bounded& lanes, LaneRule rule);
/// The same for ArgMax and ArgMin: any element may win that some values within the bounds make the winner.
void bound_extreme(ErrorContext& c, const Bounded& lanes, bool wants_largest);

/// For an operator that turns each lane of input 0 into the same lane of output 0. Threads call `transform` at once.
void transform_lanes(ErrorContext& c, const AxisSplit& lanes, const std::function<void(std::span<Ball>)>& transform);

}  // namespace twinrun
