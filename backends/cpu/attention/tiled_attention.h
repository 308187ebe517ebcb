// Attention over a block of queries and keys at a time, so that the scores never leave the cache.
#pragma once

#include <memory>

#include "backends/cpu/attention/attention_operands.h"

namespace twinrun::cpu {

/// For operands that are regular. Its bits do not depend on the threads.
class TiledAttention {
 public:
  explicit TiledAttention(const AttentionOperands& operands);

  size_t scratch_bytes() const;
  void run(const RunContext& r, float* scratch) const;

 private:
  class Tiles;
  std::shared_ptr<const Tiles> tiles_;
};

}  // namespace twinrun::cpu
