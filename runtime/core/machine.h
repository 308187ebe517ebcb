// What this process may use of the machine, container limits included.
#pragma once

#include <cstddef>

namespace twinrun {

/// The cores that the affinity mask and the cgroup quota allow.
int available_cores();
/// The bytes that are installed, or the cgroup's limit if that is lower.
size_t available_memory();

}  // namespace twinrun
