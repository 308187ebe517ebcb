// Measures how far a value is from the one that was expected.
#pragma once

#include <optional>

#include "twinrun/verify.h"

namespace twinrun {

/// A float passes if |got - expected| ≤ atol + rtol × |expected|; an integer if |got - expected| ≤ atol.
/// NaN passes only against NaN, an infinity only against the same infinity, and a string only against itself.
struct Tolerance {
  double rtol = 0;
  /// Where absent, rtol times the RMS of the expected tensor's finite elements; for integers, 0.
  std::optional<double> atol;
  /// Leaves the huge negative numbers of an attention mask out of that RMS, since they would excuse anything.
  bool ignores_masks = false;
  /// Finite floats also pass together if their relative RMS error is no more than this.
  double rms = 0;
};

Comparison compare(const Value& expected, const Value& got, const Tolerance& tolerance);

double default_rtol(DType dtype);
/// 0 between two NaNs or equal infinities, and infinite between one of those and anything else.
double float_distance(double expected, double got);

}  // namespace twinrun
