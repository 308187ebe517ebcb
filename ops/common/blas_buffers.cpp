#include "ops/common/blas_buffers.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "runtime/core/address_space.h"

// OpenBLAS exports these, but has no header for them.
extern "C" void* blas_memory_alloc(int position);
extern "C" void blas_memory_free(void* buffer);

namespace twinrun {
namespace {

/// OpenBLAS's BUFFER_SIZE on x86-64.
constexpr size_t kBufferBytes = size_t{128} << 20;

std::shared_mutex pool_mutex;
std::atomic<int> claims = 0, pooled = 0;

void grow_pool(int count) {
  // With no call in progress, the pool's buffers are all free.
  const std::scoped_lock lock(pool_mutex);
  std::vector<std::unique_ptr<void, void (*)(void*)>> buffers;
  buffers.reserve(count);
  while (pooled < count) {
    if (std::ssize(buffers) == pooled) require_address_space(kBufferBytes + kLibraryHeadroom);
    buffers.emplace_back(blas_memory_alloc(0), blas_memory_free);
    pooled = std::max(pooled.load(), static_cast<int>(buffers.size()));
  }
}

}  // namespace

BlasBufferClaim::BlasBufferClaim() {
  static const bool is_limited = address_space_limit() > 0;
  if (!is_limited) return;
  try {
    if (const int count = ++claims; count > pooled) grow_pool(count);
  } catch (...) {
    --claims;
    throw;
  }
  pool_lock_ = std::shared_lock(pool_mutex);
}

BlasBufferClaim::~BlasBufferClaim() {
  if (pool_lock_) --claims;
}

}  // namespace twinrun
