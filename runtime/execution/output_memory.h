#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/execution/device_memory.h"

namespace twinrun {

/// Memory for the tensors that the arena has no place for. Once one is let go of, its memory is used again: fresh
/// pages cost more than filling them does. For one thread at a time.
class OutputMemory {
 public:
  void start_run() {
    next_ = 0;
    on_devices.start_run();
  }
  /// Gives a tensor that leaves the run memory that nothing else can reach.
  void allocate(Tensor& tensor);
  /// The same for the result of a late step. There may be many, so they share a few blocks.
  void allocate_late(Tensor& tensor);
  Tensor copy_of(const Tensor& tensor);

  DeviceMemory on_devices;

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;

    bool can_take(size_t wanted) const { return memory.use_count() == 1 && bytes >= wanted && bytes / 4 <= wanted; }
  };

  static void hand_out(const Block& block, Tensor& tensor);

  /// For each request of a run, in order. Callers often hold one run's outputs until the next has ended, hence two.
  std::vector<std::array<Block, 2>> blocks_;
  size_t next_ = 0;
  std::vector<Block> late_blocks_;
};

}  // namespace twinrun
