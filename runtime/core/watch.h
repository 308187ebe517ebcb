// Holds the work of one thread to its `Limits`.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <vector>

#include "twinrun/limits.h"

namespace twinrun {

/// The bytes that are held under one limit. It lives as long as any of them.
using MemoryAccount = std::atomic<size_t>;

/// Applies `limits`, which must outlive it, to the calling thread until it is destroyed.
class Watch {
 public:
  /// Watches with one `account` share their limit of memory. Null makes a new one.
  explicit Watch(const Limits& limits, std::shared_ptr<MemoryAccount> account = nullptr);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  /// Null where no limit binds this thread.
  static const Watch* current();
  /// For a thread that helps with another's work. Returns the one that was current.
  static const Watch* adopt(const Watch* watch);

  /// Throws StoppedError once the time is up or the work is cancelled, here or further out.
  void check() const;

 private:
  friend class MemoryCharge;
  friend void require_room(size_t count, size_t bytes_each);

  const Limits& limits_;
  const Watch* outer_;
  std::shared_ptr<MemoryAccount> account_;
  std::chrono::steady_clock::time_point start_;
  std::thread::id owner_;
  mutable std::atomic<bool> is_cancelled_ = false;
};

/// For the places where work may go on for long.
inline void check_limits() {
  if (const Watch* watch = Watch::current()) watch->check();
}

/// Before memory is taken that no `MemoryCharge` counts. Throws as that does, if `count` items alone would not fit.
void require_room(size_t count, size_t bytes_each = 1);

/// Zeros, for a table that can be far larger than a kernel's inputs and outputs.
template <class T>
std::vector<T> working_space(size_t rows, size_t columns) {
  if (rows == 0) return {};
  require_room(columns, sizeof(T));
  require_room(rows, columns * sizeof(T));
  return std::vector<T>(rows * columns);
}

/// Counts bytes against every limit that binds this thread, and against the machine's memory, while it lives.
class MemoryCharge {
 public:
  /// Throws StoppedError past a limit, and ModelError past what the machine has.
  explicit MemoryCharge(size_t bytes);
  ~MemoryCharge();
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;

 private:
  void refund();

  size_t bytes_;
  std::vector<std::shared_ptr<MemoryAccount>> accounts_;
};

}  // namespace twinrun
