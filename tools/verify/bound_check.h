// Holds a backend's value to the bound of each of its elements.
#pragma once

#include <optional>

#include "runtime/graph/bounded.h"
#include "tools/verify/compare.h"

namespace twinrun {

struct BoundCheck {
  /// Its failures are the elements beyond their bounds.
  Comparison comparison;
  /// See StepReport. Nothing, if no element has a bound.
  std::optional<double> sensitivity;
  /// Elements that are not the reference's bit for bit, and those beyond the tolerance.
  int64_t different = 0, beyond_tolerance = 0;
};

/// `tolerance` only fills `beyond_tolerance`, unless it `excuses`: then an element within it passes too.
BoundCheck check_bounds(const Bounded& expected, const Value& got, const Tolerance& tolerance, bool excuses);

}  // namespace twinrun
