#pragma once

#include <map>
#include <memory>
#include <vector>

#include "runtime/execution/device.h"

namespace twinrun {

/// What one workspace holds on devices, so that a run like an earlier one allocates nothing. For one thread at a time.
class DeviceMemory {
 public:
  /// At least this large. What an earlier call has given stays valid for those who hold it.
  const std::shared_ptr<void>& arena(const Device& device, size_t bytes);

  /// Frees what the last runs have had no use for.
  void start_run();
  /// For a tensor that the arena has no place for. Once it is let go of, its memory is used again.
  void allocate(const Device& device, Tensor& tensor);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
    const Device* device = nullptr;
    uint64_t last_run = 0;

    bool is_free() const { return memory.use_count() == 1; }
  };

  std::map<const Device*, Block> arenas_;
  /// The smallest first.
  std::vector<Block> blocks_;
  uint64_t run_ = 0;
};

}  // namespace twinrun
