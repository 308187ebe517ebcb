// One vector of filters of a grouped convolution, whose windows are three pixels wide.
#pragma once

#include <cstdint>

#include "backends/cpu/gemm/epilogue.h"

namespace twinrun::cpu::simd {

inline constexpr int64_t kGroupedWidth = 3;

/// The image is a padded copy of some channels, in slices of one vector for each pixel.
struct GroupedRow {
  const float* x;
  int64_t row_stride, slice_stride;
  int64_t kernel_height, stride;
  /// Of one group. If that is less than a vector, the slice holds several, each with as many filters.
  int64_t channels;
  bool has_several_groups;
  /// A vector for each row of the window, within that for each channel, and within that for each column.
  const float* weights;
  /// `block` is from `grouped_block`. The image has room for whole blocks.
  int64_t pixels, block, filters;
  float* y;
  int64_t y_stride;
  Epilogue::Stages epilogue;
  /// The next channels of the image, at the first of `next_pixels` pixels, which are prefetched meanwhile.
  const float* next;
  int64_t next_pixels, next_stride;
  /// So is one vector this far ahead of each three weights.
  int64_t weights_ahead;
};

/// How many pixels of a row of this width are computed at once.
int64_t grouped_block(int64_t pixels);
void convolve_row(const GroupedRow& row);

}  // namespace twinrun::cpu::simd
