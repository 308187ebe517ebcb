// Unsigned bytes by signed ones, four to a word. The accumulators are int32, and exact.
#pragma once

#include "backends/cpu/gemm/micro_kernel.h"

namespace twinrun::cpu::simd {

/// accumulators[row, column] = initial[column] - zero_points[column] × totals[row, column % lanes]
void start_from_row_totals(const GemmBlock& block, const int32_t* zero_points, const Word* totals);

}  // namespace twinrun::cpu::simd
