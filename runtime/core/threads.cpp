#include "runtime/core/threads.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <exception>
#include <filesystem>
#include <fstream>
#include <limits>
#include <thread>

#include "runtime/core/shape.h"

namespace twinrun {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int>::max();

int64_t cores_in_quota(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? ceil_div(quota, period) : kUnlimited;
}

/// A limit on any ancestor of this process's cgroup binds too.
int64_t cgroup_cores() {
  int64_t cores = kUnlimited;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":cpu,") == std::string::npos && line.find(":cpu:") == std::string::npos) continue;
    const std::filesystem::path mount = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    auto group = std::filesystem::path(line.substr(line.rfind(':') + 1)).relative_path();
    for (;; group = group.parent_path()) {
      int64_t quota = 0, period = 0;
      if (unified) {
        std::ifstream(mount / group / "cpu.max") >> quota >> period;
      } else {
        std::ifstream(mount / group / "cpu.cfs_quota_us") >> quota;
        std::ifstream(mount / group / "cpu.cfs_period_us") >> period;
      }
      cores = std::min(cores, cores_in_quota(quota, period));
      if (group.empty()) break;
    }
  }
  return cores;
}

bool take_own_invalid_flag() {
  if (std::fetestexcept(FE_INVALID) == 0) return false;
  std::feclearexcept(FE_INVALID);
  return true;
}

}  // namespace

int available_cores() {
  static const int64_t quota = cgroup_cores();
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(0, sizeof mask, &mask) == 0;
  const int64_t allowed = has_mask ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  return static_cast<int>(std::max<int64_t>(1, std::min(allowed, quota)));
}

int thread_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

ThreadScope::ThreadScope(int threads) : previous_(omp_get_max_threads()), current_(threads) {
  if (current_ != previous_) omp_set_num_threads(current_);
}

ThreadScope::~ThreadScope() {
  if (current_ != previous_) omp_set_num_threads(previous_);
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
#pragma omp parallel default(shared)
  {
    const int64_t pieces = std::min<int64_t>(useful, omp_get_num_threads()), piece = omp_get_thread_num();
    const auto start_of = [&](int64_t i) { return count / pieces * i + std::min(i, count % pieces); };
    try {
      if (piece < pieces) body(state, start_of(piece), start_of(piece + 1));
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

Shares::Shares(int64_t count, int64_t work_per_item) : count_(count) {
  const double useful = static_cast<double>(count) * static_cast<double>(work_per_item) / kWorkPerThread;
  size_ = std::max<int64_t>(1, std::min(count, static_cast<int64_t>(std::min<double>(useful, thread_count()))));
}

bool take_invalid_operation_flags() {
  if (thread_count() == 1) return take_own_invalid_flag();
  std::atomic<bool> raised = false;
#pragma omp parallel default(shared)
  if (take_own_invalid_flag()) raised = true;
  return raised;
}

}  // namespace twinrun
