// Spreads a prefetch over the tiles and the steps of a block.
#pragma once

#include <algorithm>

#include "backends/cpu/gemm/micro_kernel.h"

namespace twinrun::cpu {

inline constexpr int64_t kLineWords = 16;
/// A tile prefetches once for each group of this many steps along K.
inline constexpr int64_t kStepsInGroup = 4;

/// Deals the memory out to the tiles, each of which prefetches a few cache lines for each group of steps.
class Prefetcher {
 public:
  struct Share {
    const Word* start;
    int64_t groups, lines, stride;
  };

  Prefetcher(const Prefetch& wanted, int64_t tiles, int64_t groups)
      : next_(wanted.start),
        groups_(groups),
        groups_left_(wanted.runs),
        lines_((wanted.length + kLineWords - 1) / kLineWords),
        stride_(wanted.stride) {
    if (lines_ == 0 || groups == 0) {
      groups_left_ = 0;
    } else if (wanted.runs == 1) {
      // Evenly over all tiles, even if a line is then asked for several times: a burst would stall the first ones.
      stride_ = (wanted.length + tiles * groups - 1) / (tiles * groups);
      lines_ = (stride_ + kLineWords - 1) / kLineWords;
      groups_left_ = wanted.length / stride_;
    }
  }

  Share next_share() {
    const Share share{next_, std::min(groups_, groups_left_), lines_, stride_};
    groups_left_ -= share.groups;
    next_ += share.groups * stride_;
    return share;
  }

 private:
  const Word* next_;
  int64_t groups_, groups_left_, lines_, stride_;
};

/// One tile's way through its share. It then repeats its last request, which costs less than a branch.
class PrefetchWalk {
 public:
  /// `cached` is any address that is in the cache already.
  PrefetchWalk(const Prefetcher::Share& share, const Word* cached)
      : wanted_(share.groups > 0 ? share.start : cached),
        last_(wanted_ + share.groups * share.stride),
        lines_(share.lines),
        stride_(share.stride) {}

  [[gnu::always_inline]] void step() {
    __builtin_prefetch(wanted_, 0, 2);
    if (lines_ > 1) [[unlikely]] {
#pragma GCC unroll 1
      for (int64_t line = 1; line < lines_; ++line) __builtin_prefetch(wanted_ + line * kLineWords, 0, 2);
    }
    wanted_ = std::min(wanted_ + stride_, last_);
  }

 private:
  const Word *wanted_, *last_;
  int64_t lines_, stride_;
};

}  // namespace twinrun::cpu
