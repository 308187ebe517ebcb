#include "runtime/core/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <thread>

#include "runtime/core/shape.h"
#include "runtime/core/text.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

/// The least that `limit_in(folder, is_version_2)` finds for this process's cgroup and its ancestors, which bind too.
/// It returns 0 or less where there is no limit.
int64_t cgroup_limit(const std::string& controller, int64_t (*limit_in)(const fs::path&, bool)) {
  int64_t least = kUnlimited;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    const bool unified = line.starts_with("0::");
    if (!unified && std::ranges::count(split(line.substr(first + 1, second - first - 1), ','), controller) == 0)
      continue;
    const fs::path mount = fs::path("/sys/fs/cgroup") / (unified ? "" : controller);
    for (fs::path group = fs::path(line.substr(second + 1)).relative_path();; group = group.parent_path()) {
      if (const int64_t limit = limit_in(mount / group, unified); limit > 0) least = std::min(least, limit);
      if (group.empty()) break;
    }
  }
  return least;
}

int64_t cores_in(const fs::path& group, bool unified) {
  int64_t quota = 0, period = 0;
  if (unified) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
}

int64_t bytes_in(const fs::path& group, bool unified) {
  int64_t bytes = 0;
  std::ifstream(group / (unified ? "memory.max" : "memory.limit_in_bytes")) >> bytes;
  return bytes;
}

}  // namespace

int available_cores() {
  static const int64_t quota = cgroup_limit("cpu", cores_in);
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(0, sizeof mask, &mask) == 0;
  const int64_t allowed = has_mask ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  return static_cast<int>(std::max<int64_t>(1, std::min(allowed, quota)));
}

size_t available_memory() {
  static const auto bytes =
      static_cast<size_t>(std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_limit("memory", bytes_in)));
  return bytes;
}

}  // namespace twinrun
