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
