#pragma once

#include <cstdint>

namespace twinrun::cpu::simd {

/// Each head has `size` features, of which the first `2 × pairs` turn. A pair is two neighbours if they are
/// `interleaved`, and otherwise lies `pairs` apart.
struct RotaryHeads {
  int64_t count, stride, size, pairs;
  bool interleaved;
};

/// Turns all the heads of one token by the same angles. `y` may be `x`.
void rotate(const RotaryHeads& heads, const float* x, const float* cosines, const float* sines, float* y);

}  // namespace twinrun::cpu::simd
