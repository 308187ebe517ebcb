// The transforms of Winograd's F(4×4, 3×3) and F(2×2, 3×3), on channels-last data. `side` is 4 or 2: the side of a
// tile of the result. A transformed tile has (side + 2)² points, each a row of channels, `point_stride` apart.
#pragma once

#include <cstdint>

#include "backends/cpu/simd/finish.h"

namespace twinrun::cpu::simd {

/// `taps` is nine rows of `count` floats, in whole vectors.
void transform_filters(int side, const float* taps, int64_t count, float* points, int64_t point_stride);

/// `pixels` points at each pixel of an input tile, row by row. A point's row is written in whole vectors.
void transform_input(int side, const float* const* pixels, int64_t channels, float* points, int64_t point_stride);

struct OutputTile {
  float* first_pixel;
  /// Of the part that lies inside the image.
  int64_t height, width, channels;
  /// In pixels, and in floats.
  int64_t image_width, pixel_stride;
  /// Its rows are pixels, counted from the first one.
  Finish finish;
};

/// Returns false if any sum was beyond `limit` in size, or NaN.
bool transform_output(int side, const float* points, int64_t point_stride, const OutputTile& tile, float limit);

}  // namespace twinrun::cpu::simd
