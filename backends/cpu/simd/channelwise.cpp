#include "backends/cpu/simd/channelwise.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/channelwise.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// `part` is the first of the vectors; more than one must be whole.
template <bool IsMax, int Pixels, int Vectors, class Part>
HWY_INLINE void slide_block(const PixelRun& r, int64_t first, Part part) {
  Vector sums[Pixels][Vectors];
  HWY_UNROLL(4) for (int i = 0; i < Pixels; ++i) {
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) sums[i][j] = splat(IsMax ? -INFINITY : 0);
  }
  const float* x = r.x + first * r.x_step;
  for (const Tap& tap : r.taps) {
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      const Vector weight = IsMax ? splat(0) : part.load(r.weights + tap.weights + j * kLanes);
      HWY_UNROLL(4) for (int i = 0; i < Pixels; ++i) {
        const Vector value = part.load(x + tap.data + i * r.x_step + j * kLanes);
        sums[i][j] = IsMax ? max_or_nan(sums[i][j], value) : hn::MulAdd(value, weight, sums[i][j]);
      }
    }
  }
  HWY_UNROLL(4) for (int i = 0; i < Pixels; ++i) {
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      part.store(IsMax ? sums[i][j] : finished(sums[i][j], r.finish.from(first + i, j * kLanes), part),
                 r.y + (first + i) * r.channels + j * kLanes);
    }
  }
}

template <bool IsMax, int Pixels, int Vectors>
HWY_INLINE void slide_pixels(const PixelRun& r, int64_t first) {
  int64_t at = 0;
  for (; at + Vectors * kLanes <= r.channels; at += Vectors * kLanes)
    slide_block<IsMax, Pixels, Vectors>(r, first, Whole{at});
  for (; at + kLanes <= r.channels; at += kLanes) slide_block<IsMax, Pixels, 1>(r, first, Whole{at});
  if (at < r.channels) slide_block<IsMax, Pixels, 1>(r, first, Tail{at, static_cast<size_t>(r.channels - at)});
}

template <bool IsMax>
void slide(const PixelRun& given) {
  const PixelRun r = given;  // A copy stays in registers.
  int64_t first = 0;
  for (; first + 4 <= r.pixels; first += 4) slide_pixels<IsMax, 4, 2>(r, first);
  for (; first < r.pixels; ++first) slide_pixels<IsMax, 1, 4>(r, first);
}

void slide_along(const PixelRun& run) { (run.weights == nullptr ? slide<true> : slide<false>)(run); }

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(slide_along);

void slide_window(const PixelRun& run) { HWY_DYNAMIC_DISPATCH(slide_along)(run); }

}  // namespace twinrun::cpu::simd
#endif
