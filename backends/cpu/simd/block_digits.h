// A row of float32 by packed weights. Making floats of the weights takes longer than reading them, so the row is turned
// into integers instead: 24 bits each, as many as a float32 has, in three signed bytes. That pays only with VNNI, which
// the AVX-512 form requires.
#pragma once

#include "backends/cpu/simd/blocks.h"

namespace twinrun::cpu::simd {

/// Goes with the digits of one block of a row.
struct DigitBlock {
  /// The worth of the lowest digit.
  float unit;
  /// Where the sums of the lower two digits and of the highest start, since the fields are multiplied unsigned.
  int32_t low_start, high_start;
};

/// Overwrites a finite row, for weights of this many bits.
void split_into_digits(float* x, int64_t blocks, int64_t block_size, int bits, DigitBlock* described);

struct DigitRow {
  const float* digits;
  const DigitBlock* blocks;
};

/// As `multiply_row`, for weights without zero points.
void multiply_digits(const BlockPanel& panel, int64_t blocks, const DigitRow& x, float* y);

}  // namespace twinrun::cpu::simd
