// The steps of recurrent cells, in float32, on the calling thread.
#pragma once

#include <cstdint>

namespace twinrun::cpu::simd {

/// The sums of one sequence's gates, each `hidden` long and in ONNX's order, in two parts that are yet to be added.
struct GateSums {
  const float* from_input;
  const float* from_state;
  int64_t hidden;
};

void lstm_step(const GateSums& sums, float* h, float* memory);
/// Writes h times the reset gate.
void gru_reset(const GateSums& sums, const float* h, float* reset_h);
/// With `resets_last` the reset gate scales the state's part of the last sum; otherwise `gru_reset` has gone into it.
void gru_step(const GateSums& sums, bool resets_last, float* h);

}  // namespace twinrun::cpu::simd
