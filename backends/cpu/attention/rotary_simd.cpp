#include "backends/cpu/attention/rotary_simd.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/rotary_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

void rotate_heads(const RotaryHeads& h, const float* x, const float* cosines, const float* sines, float* y) {
  for (int64_t head = 0; head < h.count; ++head, x += h.stride, y += h.stride) {
    for_each_vector(h.pairs, [&](auto part) TWINRUN_INLINED {
      const int64_t left = 2 * (h.pairs - part.at);
      const Tail lower{2 * part.at, static_cast<size_t>(std::min(left, kLanes))},
          upper{lower.at + kLanes, static_cast<size_t>(std::clamp<int64_t>(left - kLanes, 0, kLanes))};
      const Vector real = h.interleaved ? hn::ConcatEven(kFloats, upper.load(x), lower.load(x)) : part.load(x),
                   imaginary =
                       h.interleaved ? hn::ConcatOdd(kFloats, upper.load(x), lower.load(x)) : part.load(x + h.pairs);
      const Vector cosine = part.load(cosines), sine = part.load(sines);
      const Vector first = hn::MulSub(cosine, real, hn::Mul(sine, imaginary)),
                   second = hn::MulAdd(sine, real, hn::Mul(cosine, imaginary));
      if (h.interleaved) {
        lower.store(hn::InterleaveWholeLower(kFloats, first, second), y);
        upper.store(hn::InterleaveWholeUpper(kFloats, first, second), y);
      } else {
        part.store(first, y);
        part.store(second, y + h.pairs);
      }
    });
    if (x != y) std::copy(x + 2 * h.pairs, x + h.size, y + 2 * h.pairs);
  }
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(rotate_heads);

void rotate(const RotaryHeads& heads, const float* x, const float* cosines, const float* sines, float* y) {
  HWY_DYNAMIC_DISPATCH(rotate_heads)(heads, x, cosines, sines, y);
}

}  // namespace twinrun::cpu::simd
#endif
