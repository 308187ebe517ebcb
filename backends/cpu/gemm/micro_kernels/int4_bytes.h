// Weights in a BlockFormat under rows that are rounded to int8, as ops/common/block_bytes.h says. Each block's sum is
// exact, and the blocks are scaled and added in order. So a row has the same bits in any tile, on any instruction set
// with FMA.
#pragma once

#include "backends/cpu/gemm/micro_kernel.h"
#include "ops/common/block_bytes.h"

namespace twinrun::cpu::simd {

/// A row of A is a run of these.
struct ByteBlock {
  /// In the order in which they meet the fields.
  std::array<int8_t, kByteBlock> steps;
  float scale;
  /// The negated sum of the steps. For weights without zero points, that times the middle of the fields' range.
  int32_t offset;
};

/// Writes `count` blocks, of which those past `k` elements are zeros. Returns false if the row is not finite.
bool round_to_byte_blocks(const BlockFormat& format, const float* x, int64_t k, ByteBlock* blocks, int64_t count);

}  // namespace twinrun::cpu::simd
