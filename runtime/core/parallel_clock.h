#pragma once

namespace twinrun {

/// While it lives, it adds up the time that the calling thread spends in a `parallel_for` that other threads share.
class ParallelClock {
 public:
  ParallelClock();
  ~ParallelClock();
  ParallelClock(const ParallelClock&) = delete;
  ParallelClock& operator=(const ParallelClock&) = delete;

  double ms = 0;

 private:
  ParallelClock* outer_;
};

}  // namespace twinrun
