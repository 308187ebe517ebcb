// Windows that treat each channel by itself, on channels-last data.
#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/gemm/epilogue.h"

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
  /// If `can_share_loads` allows it, the taps may come in whole rows of this many neighbours; otherwise it is 0. The
  /// run's columns, counted from `x`, may then include padding: only those from `first_column` to `end_column` exist.
  int64_t row_taps, first_column, end_column;
  /// Null for the windows' maximum, which is NaN if any element is.
  const float* weights;
  float* y;
  /// Its addend is dense.
  Epilogue::Stages epilogue;
  /// Allows a kernel that takes no addend, and sums in another order.
  bool may_stream;
};

/// Whether there is a kernel in which neighbouring windows of this width and stride share what they load.
inline bool can_share_loads(int64_t row_taps, int64_t stride) {
  return (row_taps == 3 || row_taps == 5 || row_taps == 7) && stride <= 2;
}

void slide_window(const PixelRun& run);

/// One pixel's window of bytes. Its taps are `tap_step` apart, count pixels, and are negative for padding.
struct ByteWindow {
  const uint8_t* image;
  std::span<const int64_t> taps;
  int64_t tap_step, channels;
  /// With their top bit flipped, signed bytes are in the order of unsigned ones.
  uint8_t flip;
};
void pool_bytes(const ByteWindow& window, uint8_t* y);

}  // namespace twinrun::cpu::simd
