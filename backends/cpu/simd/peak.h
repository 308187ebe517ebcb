#pragma once

#include <cstdint>

namespace twinrun::cpu::simd {

/// Does `rounds` of float32 multiply-adds that touch no memory, as fast as one core can. Returns their operations.
double spin_multiply_adds(int64_t rounds);

}  // namespace twinrun::cpu::simd
