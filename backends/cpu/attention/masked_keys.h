// Reads an additive attention mask for the keys that get a weight of exactly 0.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace twinrun::cpu {

/// If a row's largest number is beyond this, adding the scores may round a gap away. That includes a query for which
/// every key is masked.
inline constexpr float kMostMaskPeak = 1e6;

struct KeyRange {
  int64_t first, end;
  /// Outside the range, each query's mask is at least this far below its largest.
  double gap = INFINITY;

  int64_t size() const { return end - first; }
  void include(const KeyRange& other) {
    first = std::min(first, other.first);
    end = std::max(end, other.end);
  }
};

/// The keys from the first to the last that any of these queries does not mask.
KeyRange unmasked_keys(const float* mask, int64_t queries, int64_t keys);

}  // namespace twinrun::cpu
