#include "backends/cpu/low_precision/int16_simd.h"

#include <utility>

#include "backends/cpu/simd/targets.h"
#include "ops/common/int16_scaling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/low_precision/int16_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

float line_to_int16(const float* x, const float* shares, int64_t count, int16_t* scaled) {
  // Between these, neither the squares nor the product of two steps leave float32.
  constexpr float kLeast = 1e-15F, kMost = 1e15F;
  // An element of fewer steps keeps under four bits. If over three in four do, a few outliers have drowned the line.
  constexpr float kFewSteps = 8;
  constexpr int64_t kMostCoarseForEachFine = 3;
  // Nor may the step be set by elements that the weights all but ignore. At this ratio, errors are √32 times the usual.
  constexpr float kMostSquaresForEachCounted = 32;

  Vector peaks = splat(0);
  const float squares = sum_in_fixed_order(count, [&](Vector sum, auto part) TWINRUN_INLINED {
    const Vector v = part.load(x, 0);
    peaks = hn::Max(peaks, hn::Abs(v));
    return hn::MulAdd(v, v, sum);
  });
  const float largest = hn::ReduceMax(kFloats, peaks);
  if (!std::isfinite(squares) || largest > kMost || (largest < kLeast && largest != 0)) return NAN;
  const auto step = static_cast<float>(int16_step(std::sqrt(squares), largest, count));

  const hn::Rebind<int16_t, Floats> shorts;
  const Vector factor = splat(largest != 0 ? 1 / step : 0), few = splat(kFewSteps * step);
  VectorOf<int32_t> fine = hn::Zero(kInts);
  const float counted = sum_in_fixed_order(count, [&](Vector sum, auto part) TWINRUN_INLINED {
    const Vector v = part.load(x, 0);
    fine = hn::MaskedAddOr(fine, hn::RebindMask(kInts, hn::Gt(hn::Abs(v), few)), fine, hn::Set(kInts, 1));
    hn::StoreU(hn::DemoteTo(shorts, hn::NearestInt(hn::Mul(v, factor))), shorts, scaled + part.at);
    return hn::MulAdd(hn::Mul(v, v), shares != nullptr ? part.load(shares) : splat(1), sum);
  });
  if (counted < squares / kMostSquaresForEachCounted) return NAN;
  const int64_t most = (kMostCoarseForEachFine + 1) * hn::ReduceSum(kInts, fine);
  if (count <= most) return step;
  size_t nonzero = 0;
  for_each_vector(count,
                  [&](auto part) HWY_ATTR { nonzero += hn::CountTrue(kFloats, hn::Ne(part.load(x, 0), splat(0))); });
  return std::cmp_greater(nonzero, most) ? NAN : step;
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(line_to_int16);

float scale_to_int16(const float* x, const float* shares, int64_t count, int16_t* scaled) {
  return HWY_DYNAMIC_DISPATCH(line_to_int16)(x, shares, count, scaled);
}

}  // namespace twinrun::cpu::simd
#endif
