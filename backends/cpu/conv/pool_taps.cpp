#include "backends/cpu/conv/pool_taps.h"

#include <ranges>

#include "backends/cpu/simd/rows.h"

namespace twinrun::cpu {

bool may_miss_the_input(const Window& w) {
  return std::ranges::any_of(std::views::iota(size_t{0}, w.input.size()), [&](size_t axis) {
    return std::max(w.pads_begin[axis], w.pads_end[axis]) >= w.kernel[axis] || w.input[axis] < w.dilations[axis];
  });
}

void pool_by_taps(const Window& window, std::span<const int64_t> taps, bool is_max, bool counts_padding,
                  const RunContext& r) {
  const int64_t channels = r.output().shape()[1], pixels = element_count(window.output),
                image_size = element_count(window.input) * channels;
  const simd::Binary fold = is_max ? simd::Binary::max : simd::Binary::add;
  parallel_for(r.output().size() / channels, std::ssize(taps) / pixels * channels, [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      const float* image = r.in(0) + pixel / pixels * image_size;
      float *y = r.out() + pixel * channels, count = 0;
      std::fill_n(y, channels, is_max ? -INFINITY : 0);
      for (int64_t tap = pixel % pixels; tap < std::ssize(taps); tap += pixels) {
        if (taps[tap] >= 0) simd::combine(fold, y, 1, image + taps[tap] * channels, 1, y, channels);
        if (taps[tap] >= 0 || (counts_padding && taps[tap] != kPastPadding)) ++count;
      }
      if (!is_max) simd::combine(simd::Binary::divide, y, 1, &count, 0, y, channels);
    }
  });
}

}  // namespace twinrun::cpu
