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

template <bool IsMax>
HWY_INLINE void take_in(Vector& sum, Vector value, Vector weight) {
  sum = IsMax ? max_or_nan(sum, value) : hn::MulAdd(value, weight, sum);
}

/// Some pixels by some vectors of channels, of which `part` is the first; more than one must be whole. With a Stride,
/// the taps come in rows of three neighbours, so that windows share what they load.
template <bool IsMax, int Stride, int Pixels, int Vectors, class Part>
HWY_INLINE void slide_block(const PixelRun& r, int64_t first, Part part) {
  Vector sums[Pixels * Vectors];
  HWY_UNROLL(8) for (Vector& sum : sums) sum = splat(IsMax ? -INFINITY : 0);
  const auto weight = [&](int64_t at) HWY_ATTR { return IsMax ? splat(0) : part.load(r.weights + at); };
  for (size_t t = 0; t < r.taps.size(); t += Stride > 0 ? 3 : 1) {
    const Tap tap = r.taps[t];
    const float* x = r.x + first * r.x_step + tap.data;
    if constexpr (Stride > 0) {
      const Vector weights[]{weight(tap.weights), weight(tap.weights + r.channels),
                             weight(tap.weights + 2 * r.channels)};
      HWY_UNROLL(16) for (int column = 0; column < (Pixels - 1) * Stride + 3; ++column, x += r.channels) {
        keep_in_register(x);
        const Vector value = part.load(x);
        HWY_UNROLL(4) for (int k = 0; k < 3; ++k) {
          if (column >= k && (column - k) % Stride == 0 && (column - k) / Stride < Pixels)
            take_in<IsMax>(sums[(column - k) / Stride], value, weights[k]);
        }
      }
    } else {
      Vector weights[Vectors];
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) weights[j] = weight(tap.weights + j * kLanes);
      HWY_UNROLL(4) for (int i = 0; i < Pixels; ++i, x += r.x_step) {
        keep_in_register(x);
        HWY_UNROLL(4)
        for (int j = 0; j < Vectors; ++j) take_in<IsMax>(sums[i * Vectors + j], part.load(x + j * kLanes), weights[j]);
      }
    }
  }
  const auto for_each_sum = [&](auto* row, int64_t stride, const auto& body) HWY_ATTR __attribute__((always_inline)) {
    HWY_UNROLL(8) for (int i = 0; i < Pixels; ++i, row += stride) {
      keep_in_register(row);
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) body(sums[i * Vectors + j], row + j * kLanes);
    }
  };
  const auto add = [part](Vector& sum, const float* row) HWY_ATTR { sum = hn::Add(sum, part.load(row)); };
  if (!IsMax && r.finish.bias != nullptr) for_each_sum(r.finish.bias, 0, add);
  if (!IsMax && r.finish.addend != nullptr) for_each_sum(r.finish.addend + first * r.channels, r.channels, add);
  for_each_sum(r.y + first * r.channels, r.channels, [&](Vector sum, float* row) HWY_ATTR {
    part.store(IsMax ? sum : at_most(at_least(sum, splat(r.finish.low)), splat(r.finish.high)), row);
  });
}

/// Does as many blocks of this many pixels as fit, and returns the first pixel that is left.
template <bool IsMax, int Stride, int Pixels, int Vectors = 1>
HWY_NOINLINE int64_t slide_pixels(const PixelRun& given, int64_t first) {
  const PixelRun r = given;  // No store can change a copy.
  for (; first + Pixels <= r.pixels; first += Pixels) {
    int64_t at = 0;
    for (; at + Vectors * kLanes <= r.channels; at += Vectors * kLanes)
      slide_block<IsMax, Stride, Pixels, Vectors>(r, first, Whole{at});
    for (; Vectors > 1 && at + kLanes <= r.channels; at += kLanes)
      slide_block<IsMax, Stride, Pixels, 1>(r, first, Whole{at});
    if (at < r.channels)
      slide_block<IsMax, Stride, Pixels, 1>(r, first, Tail{at, static_cast<size_t>(r.channels - at)});
  }
  return first;
}

template <bool IsMax>
void slide(const PixelRun& r) {
  int64_t first = 0;
  if (r.has_rows_of_three && r.x_step == r.channels)
    first = slide_pixels<IsMax, 1, 5>(r, slide_pixels<IsMax, 1, 6>(r, 0));
  if (r.has_rows_of_three && r.x_step == 2 * r.channels) first = slide_pixels<IsMax, 2, 6>(r, 0);
  if (r.pixels - first >= 4) first = slide_pixels<IsMax, 0, 4, 2>(r, first);
  if (first < r.pixels) slide_pixels<IsMax, 0, 1, 4>(r, first);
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
