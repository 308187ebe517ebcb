// SIMD code sums every 4th, 8th or 16th term together. Where signs follow such a period, those partial sums are far
// larger than any in the order of the terms.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

namespace twinrun {

inline constexpr int kSumLanes = 16;

/// Given the sums of 16 lanes, the largest magnitude among those and the sums of 8 and of 4 lanes.
inline double largest_lane_sum(std::array<double, kSumLanes> sums) {
  double largest = 0;
  for (int lanes = kSumLanes; lanes >= 4; lanes /= 2) {
    for (int i = 0; i < lanes; ++i) largest = std::max(largest, std::abs(sums[i]));
    for (int i = 0; i < lanes / 2; ++i) sums[i] += sums[i + lanes / 2];
  }
  return largest;
}

}  // namespace twinrun
