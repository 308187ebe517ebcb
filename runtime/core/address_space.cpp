#include "runtime/core/address_space.h"

#include <omp.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <mutex>

#include "runtime/core/text.h"
#include "twinrun/error.h"

/// Only LLVM's and Intel's OpenMP have it.
extern "C" [[gnu::weak]] size_t kmp_get_stacksize_s();

namespace twinrun {
namespace {

constexpr size_t kUsualStack = size_t{8} << 20;

}  // namespace

size_t address_space_limit() {
  rlimit all{}, data{};
  getrlimit(RLIMIT_AS, &all);
  getrlimit(RLIMIT_DATA, &data);
  const rlim_t least = std::min(all.rlim_cur, data.rlim_cur);
  return least == RLIM_INFINITY ? 0 : least;
}

bool has_address_space(size_t bytes) {
  if (address_space_limit() == 0) return true;
  void* probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

void require_address_space(size_t bytes) {
  if (!has_address_space(bytes)) throw StoppedError(out_of_memory_text());
}

std::string out_of_memory_text() {
  const size_t limit = address_space_limit();
  return limit == 0 ? "out of memory"
                    : message("out of memory: the address space is limited to {} MB (ulimit -v or -d)", limit >> 20);
}

void reserve_threads(int threads) {
  thread_local int started = 1;
  if (threads <= started || omp_in_parallel() != 0) return;
  if (address_space_limit() > 0) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    const size_t stack = kmp_get_stacksize_s != nullptr ? kmp_get_stacksize_s() : kUsualStack;
    // One thread at a time, so that each check sees the heap that the last thread took.
    for (; started < threads; ++started) {
      if (!has_address_space(stack + kLibraryHeadroom))
        throw StoppedError(message("cannot start {} threads: {}", threads, out_of_memory_text()));
#pragma omp parallel default(shared) num_threads(started + 1)
      {
#pragma omp barrier
      }
    }
  }
  started = threads;
}

}  // namespace twinrun
