#include "backends/cpu/attention/masked_keys.h"

#include <algorithm>

#include "backends/cpu/simd/rows.h"

namespace twinrun::cpu {

KeyRange unmasked_keys(const float* mask, int64_t queries, int64_t keys) {
  // Exporters mask with -10,000 or less.
  constexpr double kLeastGap = 1000;
  const auto largest = [](const float* x, int64_t count) {
    return count > 0 ? simd::reduce(simd::Reduction::max, x, count) : -HUGE_VAL;
  };
  KeyRange range{keys, 0};
  // Under a causal mask, the last query sets the range.
  for (int64_t query = queries - 1; query >= 0 && range.end - range.first < keys; --query) {
    const float* row = mask + query * keys;
    const double peak = largest(row, keys);
    if (!(std::abs(peak) <= kMostMaskPeak)) return {0, keys};
    const auto gap = [&] {
      return peak - std::max(largest(row, range.first), largest(row + range.end, keys - range.end));
    };
    double own_gap = gap();
    if (own_gap < kLeastGap) {
      int64_t first = 0, end = keys;
      while (peak - row[first] >= kLeastGap) ++first;
      while (peak - row[end - 1] >= kLeastGap) --end;
      range.first = std::min(range.first, first);
      range.end = std::max(range.end, end);
      own_gap = gap();
    }
    range.gap = std::min(range.gap, own_gap);
  }
  return range;
}

}  // namespace twinrun::cpu
