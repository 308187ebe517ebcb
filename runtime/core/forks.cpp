#include "runtime/core/forks.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace twinrun {
namespace {

using namespace std::chrono_literals;

/// A step that never ends, or a plug-in that waits for the forking thread, must not hang the parent.
constexpr auto kLongestWait = 10s;
/// Polling needs no lock or condition that the child could inherit half used.
constexpr auto kPollInterval = 100us;

/// Threads count their holds on separate cache lines, so that concurrent runs do not slow each other.
struct alignas(64) Counter {
  std::atomic<int> holders = 0;
};
std::array<Counter, 64> counters;
std::atomic<int> pending_forks = 0;
std::atomic<size_t> threads_seen = 0;

thread_local int depth = 0;

std::atomic<int>& own_counter() {
  thread_local std::atomic<int>* counter = nullptr;
  if (counter == nullptr) counter = &counters[threads_seen++ % counters.size()].holders;
  return *counter;
}

void enter() {
  std::atomic<int>& counter = own_counter();
  // A thread of an OpenMP team goes on, since the rest of the team waits for it with a hold.
  for (++counter; pending_forks > 0 && omp_in_parallel() == 0; ++counter) {
    --counter;
    while (pending_forks > 0) std::this_thread::sleep_for(kPollInterval);
  }
}

void before_fork() {
  if (depth > 0) --own_counter();
  ++pending_forks;
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  const auto is_held = [](const Counter& counter) { return counter.holders > 0; };
  while (std::ranges::any_of(counters, is_held) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(kPollInterval);
}

void after_fork_in_parent() {
  --pending_forks;
  if (depth > 0) ++own_counter();
}

void after_fork_in_child() {
  pending_forks = 0;
  for (Counter& counter : counters) counter.holders = 0;
  if (depth > 0) ++own_counter();
}

bool register_handlers() noexcept {
  // The last handler to be registered runs first. OpenMP's takes a lock without which no run can reach the end of its
  // step, so this call makes OpenMP register before us.
  omp_get_max_threads();
  return pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
}

[[maybe_unused]] const bool kHasHandlers = register_handlers();

}  // namespace

void ForkHold::acquire() {
  if (depth++ == 0) enter();
}

void ForkHold::release() {
  if (--depth == 0) --own_counter();
}

ForkWindow::ForkWindow() : depth_(std::exchange(depth, 0)) {
  if (depth_ > 0) --own_counter();
}

ForkWindow::~ForkWindow() {
  if (depth_ > 0) enter();
  depth = depth_;
}

void yield_to_fork() {
  if (pending_forks.load(std::memory_order_relaxed) == 0 || depth == 0) return;
  --own_counter();
  enter();
}

}  // namespace twinrun
