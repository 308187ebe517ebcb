// What the inner routines of products share: the order of their steps, and fetching ahead.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/simd/panel.h"

namespace twinrun::cpu::simd {

inline constexpr int64_t kLine = 16;
/// Fetching ahead is spread over groups of this many steps along the depth.
inline constexpr int64_t kGroup = 4;

inline constexpr auto kConsecutive = [] {
  std::array<int64_t, kMostPanelDepth> taps{};
  std::iota(taps.begin(), taps.end(), 0);
  return taps;
}();

/// Deals upcoming memory out to the tiles, each of which fetches a few cache lines for each group of steps.
class Fetcher {
 public:
  struct Share {
    const float* start;
    int64_t groups, lines, stride;
  };

  Fetcher(const Upcoming& upcoming, int64_t tiles, int64_t groups)
      : next_(upcoming.start),
        groups_(groups),
        groups_left_(upcoming.runs),
        lines_((upcoming.length + kLine - 1) / kLine),
        stride_(upcoming.stride) {
    if (lines_ == 0 || groups == 0) {
      groups_left_ = 0;
    } else if (upcoming.runs == 1) {
      // Evenly over all tiles, even if a line is then asked for several times: a burst would stall the first ones.
      stride_ = (upcoming.length + tiles * groups - 1) / (tiles * groups);
      lines_ = (stride_ + kLine - 1) / kLine;
      groups_left_ = upcoming.length / stride_;
    }
  }

  Share next_share() {
    const Share share{next_, std::min(groups_, groups_left_), lines_, stride_};
    groups_left_ -= share.groups;
    next_ += share.groups * stride_;
    return share;
  }

 private:
  const float* next_;
  int64_t groups_, groups_left_, lines_, stride_;
};

}  // namespace twinrun::cpu::simd
