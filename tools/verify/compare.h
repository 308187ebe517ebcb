// Measures how far a value is from the one that was expected.
#pragma once

#include <optional>
#include <string>

#include "twinrun/value.h"

namespace twinrun {

/// A float passes if |got - expected| ≤ atol + rtol × |expected|; an integer if |got - expected| ≤ atol.
/// NaN passes only against NaN, an infinity only against the same infinity, and a string only against itself.
struct Tolerance {
  double rtol = 0;
  /// Where absent, rtol times the RMS of the expected tensor's finite elements; for integers, 0.
  std::optional<double> atol;
};

struct ElementError {
  Shape at;  ///< For a sequence, the item's number comes first.
  double expected = 0;
  double got = 0;
  double error = 0;  ///< Infinite where a NaN, an infinity or a string differs.
};

struct Comparison {
  /// Why the elements could not be compared, such as another shape; or which string differs.
  std::string mismatch;
  int64_t elements = 0;
  int64_t failures = 0;
  /// Failures in which one side is NaN or infinite.
  int64_t non_finite_failures = 0;
  ElementError largest;
  /// The failure furthest beyond its bound, which need not be the largest error.
  ElementError worst_failure;
  /// RMS of the error over RMS of the expected values, where both sides are finite.
  double relative_rms_error = 0;
  double rtol = 0;
  double atol = 0;

  bool ok() const { return mismatch.empty() && failures == 0; }
  /// One line on what is wrong.
  std::string summary() const;
};

Comparison compare(const Value& expected, const Value& got, const Tolerance& tolerance);

}  // namespace twinrun
