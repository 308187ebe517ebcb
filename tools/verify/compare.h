// Measures how far a value is from the one that was expected.
#pragma once

#include <optional>

#include "tools/verify/survey.h"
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

/// The same from a survey of the two, unless some element may be beyond the tolerance.
std::optional<Comparison> compare(const Tensor& expected, const Tensor& got, const Survey& surveyed,
                                  const Tolerance& tolerance);

bool have_same_bits(const Value& a, const Value& b);
/// A hash of the value's shapes and bits.
size_t digest_of(const Value& value);
constexpr size_t combined(size_t digest, size_t next) { return digest * 1'099'511'628'211 + next; }

}  // namespace twinrun
