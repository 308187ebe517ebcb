#include "runtime/core/watch.h"

#include <utility>

#include "runtime/core/forks.h"
#include "runtime/core/machine.h"
#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

thread_local const Watch* innermost = nullptr;
MemoryAccount held_by_process = 0;

/// Adds nothing if that would go past `limit`.
bool try_to_add(MemoryAccount& account, size_t bytes, size_t limit) {
  size_t held = account.load(std::memory_order_relaxed);
  while (bytes <= limit && held <= limit - bytes) {
    if (account.compare_exchange_weak(held, held + bytes, std::memory_order_relaxed)) return true;
  }
  return false;
}

/// The caller's function may wait for a thread that forks.
bool ask(const std::function<bool()>& cancelled) {
  const ForkWindow window;
  return cancelled();
}

}  // namespace

Watch::Watch(const Limits& limits, std::shared_ptr<MemoryAccount> account) : limits_(limits), outer_(innermost) {
  if (!(limits.timeout >= 0)) throw UsageError(message("a timeout of {} seconds is not possible", limits.timeout));
  if (limits.max_memory == 0 && limits.timeout == 0 && !limits.cancelled) return;
  if (limits.max_memory > 0) account_ = account ? std::move(account) : std::make_shared<MemoryAccount>(0);
  if (limits.timeout > 0) start_ = std::chrono::steady_clock::now();
  owner_ = std::this_thread::get_id();
  innermost = this;
}

Watch::~Watch() { innermost = outer_; }

const Watch* Watch::current() { return innermost; }

const Watch* Watch::adopt(const Watch* watch) { return std::exchange(innermost, watch); }

void Watch::check() const {
  for (const Watch* watch = this; watch != nullptr; watch = watch->outer_) {
    const Limits& limits = watch->limits_;
    if (watch->is_cancelled_ ||
        (limits.cancelled && watch->owner_ == std::this_thread::get_id() && ask(limits.cancelled))) {
      watch->is_cancelled_ = true;
      throw StoppedError("the work was cancelled");
    }
    if (limits.timeout > 0 &&
        std::chrono::duration<double>(std::chrono::steady_clock::now() - watch->start_).count() > limits.timeout)
      throw StoppedError(message("the timeout of {} s is over", limits.timeout));
  }
}

void require_room(size_t count, size_t bytes_each) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, bytes_each, &bytes)) bytes = SIZE_MAX;
  for (const Watch* watch = innermost; watch != nullptr; watch = watch->outer_) {
    if (const size_t limit = watch->limits_.max_memory; limit > 0 && bytes > limit)
      throw StoppedError(message("{} bytes would go past the memory limit of {} bytes", bytes, limit));
  }
  if (bytes > available_memory())
    throw ModelError(message("a block of {} bytes does not fit in this machine's {} bytes", bytes, available_memory()));
}

MemoryCharge::MemoryCharge(size_t bytes) : bytes_(bytes) {
  for (const Watch* watch = innermost; watch != nullptr; watch = watch->outer_) {
    if (!watch->account_) continue;
    if (!try_to_add(*watch->account_, bytes, watch->limits_.max_memory)) {
      refund();
      throw StoppedError(message("{} bytes more would go past the memory limit of {} bytes, of which {} are in use",
                                 bytes, watch->limits_.max_memory, watch->account_->load()));
    }
    accounts_.push_back(watch->account_);
  }
  if (!try_to_add(held_by_process, bytes, available_memory())) {
    refund();
    throw ModelError(message("a tensor of {} bytes does not fit in this machine's {} bytes, of which {} are in use",
                             bytes, available_memory(), held_by_process.load()));
  }
}

MemoryCharge::~MemoryCharge() {
  held_by_process -= bytes_;
  refund();
}

void MemoryCharge::refund() {
  for (const auto& account : accounts_) *account -= bytes_;
}

LimitScope::LimitScope(const Limits& limits) : watch_(std::make_unique<Watch>(limits)) {}

LimitScope::~LimitScope() = default;

}  // namespace twinrun
