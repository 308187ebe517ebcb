// Weights of 4 or 8 bits with a scale for each block along the depth, under rows of float32.
#pragma once

#include <cstdint>

namespace twinrun::cpu::simd {

/// One panel. Each block is a row of scales, a row of zero points if it has those, and then rows of words. A word holds
/// signed fields of one column, the first in the lowest bits. Words are typed as floats.
struct BlockPanel {
  const float* data;
  /// The columns, in whole vectors; and the weights of a column in a block, in whole words.
  int64_t width, block_size;
  int bits;
  bool has_zero_points;

  int64_t words() const { return block_size * bits / 32; }
  int64_t block_floats() const { return (words() + (has_zero_points ? 2 : 1)) * width; }
};

/// y[width] = x[blocks × block_size] × weights.
void multiply_row(const BlockPanel& panel, int64_t blocks, const float* x, float* y);

/// Writes some blocks as a float32 panel.
void expand_blocks(const BlockPanel& panel, int64_t first, int64_t count, float* weights);

}  // namespace twinrun::cpu::simd
