#include "runtime/core/threads.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <optional>
#include <utility>

#include "runtime/core/address_space.h"
#include "runtime/core/forks.h"
#include "runtime/core/parallel_clock.h"
#include "runtime/core/stopwatch.h"
#include "runtime/core/watch.h"

namespace twinrun {

namespace {

thread_local ParallelClock* parallel_clock = nullptr;

}  // namespace

ParallelClock::ParallelClock() : outer_(std::exchange(parallel_clock, this)) {}

ParallelClock::~ParallelClock() { parallel_clock = outer_; }

int thread_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

ThreadScope::ThreadScope(int threads) : previous_(0), current_(threads) {
  const ForkHold hold;
  previous_ = omp_get_max_threads();  // It may take a lock.
  reserve_threads(current_);
  if (current_ != previous_) omp_set_num_threads(current_);
  // All that runs kernels does so in such a scope.
  ForkHold::acquire();
}

ThreadScope::~ThreadScope() {
  if (current_ != previous_) omp_set_num_threads(previous_);
  ForkHold::release();
}

void run_in_parallel(int64_t count, int64_t work_per_item, void (*body)(const void*, int64_t, int64_t),
                     const void* state) {
  if (count <= 0) return;
  const double work = static_cast<double>(count) * static_cast<double>(work_per_item);
  if (count == 1 || work < 2 * kWorkPerThread || thread_count() == 1) {
    body(state, 0, count);
    return;
  }
  // The whole team forks even when few have work: a team that changes size is slow to start.
  const auto useful = static_cast<int64_t>(std::min(static_cast<double>(count), work / kWorkPerThread));
  std::exception_ptr failure;
  const Watch* const watch = Watch::current();
  const auto stopwatch = parallel_clock != nullptr ? std::optional(Stopwatch()) : std::nullopt;
#pragma omp parallel default(shared)
  {
    const int64_t pieces = std::min<int64_t>(useful, omp_get_num_threads()), piece = omp_get_thread_num();
    const auto start_of = [&](int64_t i) { return count / pieces * i + std::min(i, count % pieces); };
    const Watch* const own_watch = Watch::adopt(watch);
    try {
      if (piece < pieces) body(state, start_of(piece), start_of(piece + 1));
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
    Watch::adopt(own_watch);
  }
  if (stopwatch) parallel_clock->ms += stopwatch->ms();
  if (failure) std::rethrow_exception(failure);
}

Shares::Shares(int64_t count, int64_t work_per_item) : count_(count) {
  const double useful = static_cast<double>(count) * static_cast<double>(work_per_item) / kWorkPerThread;
  size_ = std::max<int64_t>(1, std::min(count, static_cast<int64_t>(std::min<double>(useful, thread_count()))));
}

}  // namespace twinrun
