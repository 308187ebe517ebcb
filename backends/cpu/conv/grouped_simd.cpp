#include "backends/cpu/conv/grouped_simd.h"

#include <algorithm>
#include <array>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/grouped_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// They leave registers for three weights, a pixel and a permutation.
constexpr std::array<int, 3> kBlocks{kIsAvx512 ? 14 : 10, 8, 7};

/// Neighbouring windows share what they load.
template <int Pixels, int Stride, class Read>
HWY_INLINE void add_channel(Vector (&sums)[Pixels], const float* weights, const Read& read) {
  Vector taps[kGroupedWidth];
  HWY_UNROLL(4) for (int k = 0; k < kGroupedWidth; ++k) taps[k] = in_register(Whole{k * kLanes}.load(weights));
  HWY_UNROLL(32) for (int column = 0; column < (Pixels - 1) * Stride + kGroupedWidth; ++column) {
    const Vector value = in_register(read(column * kLanes));
    HWY_UNROLL(4) for (int k = 0; k < kGroupedWidth; ++k) {
      if (column >= k && (column - k) % Stride == 0 && (column - k) / Stride < Pixels)
        multiply_add_in_place(sums[(column - k) / Stride], value, taps[k]);
    }
  }
}

template <int Pixels, class Part>
HWY_INLINE void store_pixels(const GroupedRow& r, int64_t first, Vector (&sums)[Pixels], Part part) {
  const Epilogue::Stages stages = r.epilogue.from(first, 0);
  const Vector bias = stages.bias != nullptr ? part.load(stages.bias) : splat(0);
  HWY_UNROLL(16) for (int i = 0; i < Pixels; ++i) {
    if (first + i >= r.pixels) break;
    Vector y = hn::Add(sums[i], bias);
    if (stages.addend != nullptr) y = hn::Add(y, part.load(stages.addend + i * stages.addend_stride));
    part.store(clamp(y, splat(stages.low), splat(stages.high)), r.y + (first + i) * r.y_stride);
  }
}

template <int Pixels, int Stride, bool HasSeveralGroups>
HWY_NOINLINE void convolve_blocks(const GroupedRow& given) {
  const GroupedRow r = given;  // No store can change a copy.
  const auto first_lanes = hn::And(hn::Iota(kInts, 0), hn::Set(kInts, static_cast<int32_t>(-r.channels)));
  const int64_t steps = (r.pixels + Pixels - 1) / Pixels * r.kernel_height, each = (r.next_pixels + steps - 1) / steps;
  const float* next = r.next;
  for (int64_t first = 0; first < r.pixels; first += Pixels) {
    HWY_UNROLL(16) for (int i = 0; i < Pixels; ++i) __builtin_prefetch(r.y + (first + i) * r.y_stride, 0, 2);
    Vector sums[Pixels];
    HWY_UNROLL(16) for (Vector& sum : sums) sum = splat(0);
    const float* weights = r.weights;
    for (int64_t row = 0; row < r.kernel_height; ++row) {
      HWY_UNROLL(1) for (int64_t i = 0; i < each; ++i, next += r.next_stride) __builtin_prefetch(next, 0, 2);
      const float* const x = r.x + row * r.row_stride + first * Stride * kLanes;
      HWY_UNROLL(1) for (int64_t channel = 0; channel < r.channels; ++channel, weights += kGroupedWidth * kLanes) {
        __builtin_prefetch(weights + r.weights_ahead, 0, 2);
        if constexpr (HasSeveralGroups) {
          const auto lanes =
              hn::IndicesFromVec(kFloats, hn::Add(first_lanes, hn::Set(kInts, static_cast<int32_t>(channel))));
          const float* pixels = x;
          keep_in_register(pixels);
          add_channel<Pixels, Stride>(sums, weights, [&](int64_t at) TWINRUN_INLINED {
            return hn::TableLookupLanes(Whole{at}.load(pixels), lanes);
          });
        } else {
          const float* own = x + channel / kLanes * r.slice_stride + channel % kLanes;
          add_channel<Pixels, Stride>(sums, weights, [&](int64_t at) TWINRUN_INLINED { return splat(own[at]); });
        }
      }
    }
    if (r.filters == kLanes) {
      store_pixels(r, first, sums, Whole{0});
    } else {
      store_pixels(r, first, sums, Tail{0, static_cast<size_t>(r.filters)});
    }
  }
}

template <size_t Index = 0>
void convolve_in_blocks(const GroupedRow& r) {
  constexpr int kPixels = kBlocks[Index];
  if constexpr (Index + 1 < kBlocks.size()) {
    if (r.block != kPixels) return convolve_in_blocks<Index + 1>(r);
  }
  if (r.has_several_groups)
    return (r.stride == 1 ? convolve_blocks<kPixels, 1, true> : convolve_blocks<kPixels, 2, true>)(r);
  (r.stride == 1 ? convolve_blocks<kPixels, 1, false> : convolve_blocks<kPixels, 2, false>)(r);
}

void convolve_pixels(const GroupedRow& row) { convolve_in_blocks(row); }

int64_t least_wasteful_block(int64_t pixels) {
  // A block costs about as much as two pixels more.
  return std::ranges::min(kBlocks, {}, [&](int block) { return (pixels + block - 1) / block * (block + 2); });
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(convolve_pixels);
HWY_EXPORT(least_wasteful_block);

int64_t grouped_block(int64_t pixels) { return HWY_DYNAMIC_DISPATCH(least_wasteful_block)(pixels); }

void convolve_row(const GroupedRow& row) { HWY_DYNAMIC_DISPATCH(convolve_pixels)(row); }

}  // namespace twinrun::cpu::simd
#endif
