#include "backends/cpu/simd/peak.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/peak.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

double spin(int64_t rounds) {
  // Enough independent chains to fill two pipelines of five stages, and few enough for sixteen registers.
  constexpr int kChains = 12;
  volatile float opaque = 0.5F;
  const Vector factor = splat(opaque);
  Vector chains[kChains];
  HWY_UNROLL(12)
  for (Vector& chain : chains) chain = splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    HWY_UNROLL(12)
    for (Vector& chain : chains) chain = hn::MulAdd(chain, factor, factor);
  }
  HWY_UNROLL(12)
  for (const Vector& chain : chains) opaque = hn::ReduceSum(kFloats, chain);
  return 2.0 * kChains * static_cast<double>(hn::Lanes(kFloats)) * static_cast<double>(rounds);
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(spin);

double spin_multiply_adds(int64_t rounds) { return HWY_DYNAMIC_DISPATCH(spin)(rounds); }

}  // namespace twinrun::cpu::simd
#endif
