// Windows that treat each channel by itself, on channels-last data.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/simd/finish.h"

namespace twinrun::cpu::simd {

/// Where one pixel of a window lies, and where its row of weights does.
struct Tap {
  int64_t data, weights;
};

/// Neighbouring pixels of the result whose windows have the same taps, `x_step` apart.
struct PixelRun {
  int64_t pixels, channels;
  const float* x;
  int64_t x_step;
  std::span<const Tap> taps;
  /// Each three taps are neighbours.
  bool has_rows_of_three;
  /// Null for the windows' maximum, which is NaN if any element is.
  const float* weights;
  float* y;
  /// Its addend is dense.
  Finish finish;
};

void slide_window(const PixelRun& run);

}  // namespace twinrun::cpu::simd
