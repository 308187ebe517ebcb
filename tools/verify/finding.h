// From the bounds of a step's results to its verdict.
#pragma once

#include "tools/verify/bounded_replay.h"
#include "tools/verify/step_check.h"

namespace twinrun {

/// What was found for one value, or the worst of several.
struct Finding {
  Verdict verdict = Verdict::ok;
  std::string evidence;
  Comparison comparison;
  std::optional<double> sensitivity;
  /// Whether each of the values had a bound.
  bool is_bounded = true;
  /// Its bound has been carried through so many nodes that it says little, or some of its elements have none.
  bool is_inconclusive = false;
  /// Nothing was certain of it, and it is beyond the default tolerance.
  bool is_unexplained = false;
  Tipping tipping = Tipping::none;
  /// The nodes that were replayed, for a value that is wrong.
  std::vector<const Node*> replayed;

  bool is_wrong() const { return verdict == Verdict::wrong; }
  /// For another value of the same step.
  void add(Finding other);
};

/// `nodes` led to `expected`. A step that `is_lowered` is no worse conditioned for being beyond the default tolerance.
Finding find(const Bounded& expected, const Value& got, const std::vector<const Node*>& nodes,
             const StepCheckOptions& options, bool is_lowered = false);

Verdict verdict_of(Tipping tipping);

}  // namespace twinrun
