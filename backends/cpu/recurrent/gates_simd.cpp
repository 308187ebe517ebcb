#include "backends/cpu/recurrent/gates_simd.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/recurrent/gates_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Part>
HWY_INLINE Vector gate_sum(const GateSums& sums, int64_t gate, Part part) {
  return hn::Add(part.load(sums.from_input + gate * sums.hidden), part.load(sums.from_state + gate * sums.hidden));
}

void lstm_gates(const GateSums& sums, float* h, float* memory) {
  for_each_vector(sums.hidden, [&](auto part) HWY_ATTR {
    const Vector admitted = hn::Mul(sigmoid(gate_sum(sums, 0, part)), tanh(gate_sum(sums, 3, part)));
    part.store(hn::MulAdd(sigmoid(gate_sum(sums, 2, part)), part.load(memory), admitted), memory);
  });
  // Two loops, as one would be a chain too long for the processor to overlap with the next.
  for_each_vector(sums.hidden, [&](auto part) HWY_ATTR {
    part.store(hn::Mul(sigmoid(gate_sum(sums, 1, part)), tanh(part.load(memory))), h);
  });
}

void gru_reset_gate(const GateSums& sums, const float* h, float* reset_h) {
  for_each_vector(sums.hidden, [&](auto part) HWY_ATTR {
    part.store(hn::Mul(sigmoid(gate_sum(sums, 1, part)), part.load(h)), reset_h);
  });
}

void gru_gates(const GateSums& sums, bool resets_last, float* h) {
  for_each_vector(sums.hidden, [&](auto part) HWY_ATTR {
    const Vector reset = resets_last ? sigmoid(gate_sum(sums, 1, part)) : splat(1);
    const Vector candidate = tanh(
        hn::MulAdd(reset, part.load(sums.from_state + 2 * sums.hidden), part.load(sums.from_input + 2 * sums.hidden)));
    // 1 - sigmoid(u) would cancel where the gate is nearly shut.
    const Vector update = gate_sum(sums, 0, part);
    part.store(hn::MulAdd(sigmoid(update), part.load(h), hn::Mul(sigmoid(hn::Neg(update)), candidate)), h);
  });
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(lstm_gates);
HWY_EXPORT(gru_reset_gate);
HWY_EXPORT(gru_gates);

void lstm_step(const GateSums& sums, float* h, float* memory) { HWY_DYNAMIC_DISPATCH(lstm_gates)(sums, h, memory); }

void gru_reset(const GateSums& sums, const float* h, float* reset_h) {
  HWY_DYNAMIC_DISPATCH(gru_reset_gate)(sums, h, reset_h);
}

void gru_step(const GateSums& sums, bool resets_last, float* h) {
  HWY_DYNAMIC_DISPATCH(gru_gates)(sums, resets_last, h);
}

}  // namespace twinrun::cpu::simd
#endif
