#include "runtime/core/heap.h"

#include <malloc.h>

#include <mutex>

#include "runtime/core/forks.h"

namespace twinrun {

void trim_heap() {
  // Where another allocator serves malloc, the first trim is what sets up glibc's own, and it takes no lock for that.
  static std::mutex mutex;
  const ForkHold hold;
  const std::scoped_lock lock(mutex);
  malloc_trim(0);
}

}  // namespace twinrun
