// All parallel work goes through OpenMP, which oneDNN and OpenBLAS share, so that no two pools compete for cores.
#pragma once

#include <cstdint>

namespace twinrun {

/// The threads that parallel work started by the calling thread will get.
int thread_count();

/// Sets the calling thread's `thread_count()` for as long as it lives.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ~ThreadScope();
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int previous_, current_;
};

/// Less work than this, counted in simple operations on one element, is done before another thread could start on it.
inline constexpr int64_t kWorkPerThread = 16384;
/// Multiply-adds in the time of one such operation.
inline constexpr int64_t kMultiplyAddsPerOperation = 8;

void run_in_parallel(int64_t count, int64_t work_per_item, void (*body)(const void*, int64_t, int64_t),
                     const void* state);

/// Calls `body(begin, end)` on contiguous pieces of [0, count), one for each thread. It passes on exceptions.
template <class Body>
void parallel_for(int64_t count, int64_t work_per_item, const Body& body) {
  const auto call = [](const void* state, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(state))(begin, end);
  };
  run_in_parallel(count, work_per_item, call, &body);
}

/// Divides [0, count) among threads ahead of a run, for work in which each needs scratch memory of its own.
class Shares {
 public:
  Shares(int64_t count, int64_t work_per_item);

  int64_t size() const { return size_; }

  /// Calls `body(share, begin, end)` for each share, in parallel.
  template <class Body>
  void for_each(const Body& body) const {
    parallel_for(size_, kWorkPerThread, [&](int64_t first, int64_t last) {
      for (int64_t share = first; share < last; ++share)
        body(share, count_ * share / size_, count_ * (share + 1) / size_);
    });
  }

 private:
  int64_t count_, size_;
};

}  // namespace twinrun
