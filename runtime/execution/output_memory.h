#pragma once

#include <array>
#include <memory>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

/// Memory for the tensors that leave a run. Once the caller lets go of one, a later run uses its memory again: fresh
/// pages cost more than filling them does. For one thread at a time.
class OutputMemory {
 public:
  void start_run() { next_ = 0; }
  /// Gives `tensor` memory that nothing else can reach.
  void allocate(Tensor& tensor);
  Tensor copy_of(const Tensor& tensor);

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };

  /// For each request of a run, in order. Callers often hold one run's outputs until the next has ended, hence two.
  std::vector<std::array<Block, 2>> blocks_;
  size_t next_ = 0;
};

}  // namespace twinrun
