// Weights in a BlockFormat, of 4 or 8 bits, under rows of float32. The micro-kernels are for a GEMV, and take each row
// by itself. For more rows it pays to expand the weights, and use the float32 micro-kernel.
#pragma once

#include "backends/cpu/gemm/micro_kernel.h"

namespace twinrun::cpu::simd {

/// The longest row that those micro-kernels take.
inline constexpr int64_t kLongestGemvRow = 20 << 10;

/// Writes `count` blocks of a panel that is `width` wide as a float32 panel.
void expand_blocks(const BlockFormat& format, const Word* blocks, int64_t width, int64_t count, float* weights);

}  // namespace twinrun::cpu::simd
