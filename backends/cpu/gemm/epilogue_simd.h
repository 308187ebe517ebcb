#pragma once

#include "backends/cpu/gemm/micro_kernel.h"

namespace twinrun::cpu::simd {

/// Applies all of an epilogue to the accumulators of a block, which it may overwrite. Denormals must be flushed.
void apply_epilogue(const Epilogue& epilogue, const GemmBlock& block, DType accumulator_type);

}  // namespace twinrun::cpu::simd
