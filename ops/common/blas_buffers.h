#pragma once

#include <mutex>
#include <shared_mutex>

namespace twinrun {

/// Surrounds a call of OpenBLAS, which takes a buffer from a pool, and exits the process if the pool cannot grow.
/// This grows it first, or throws StoppedError.
class BlasBufferClaim {
 public:
  BlasBufferClaim();
  ~BlasBufferClaim();
  BlasBufferClaim(const BlasBufferClaim&) = delete;
  BlasBufferClaim& operator=(const BlasBufferClaim&) = delete;

 private:
  std::shared_lock<std::shared_mutex> pool_lock_;
};

}  // namespace twinrun
