// The transforms of Winograd's F(4×4, 3×3) and F(2×2, 3×3), on channels-last data. `side` is 4 or 2: the side of a
// tile of the result. A transformed tile has (side + 2)² points, each a row of channels, `point_stride` apart.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/gemm/epilogue.h"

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
  Epilogue::Stages epilogue;
};

/// For each output of a tile, row by row with four to a row: a bit for each of its channels.
using TileChannels = std::array<uint64_t, 16>;

/// A sum that is this many times smaller than the largest of its tile and filter may be mostly the rounding error of
/// that one. Cancellation makes about one sum in ten thousand so small.
inline constexpr float kMostSumRatio = 1 << 15;

enum class TileSums : uint8_t { fine, some_drowned, beyond_limit };

/// Sets the bits of such sums in `drowned`. A NaN is beyond every limit.
TileSums transform_output(int side, const float* points, int64_t point_stride, const OutputTile& tile, float limit,
                          TileChannels& drowned);

/// For an input tile of F(4×4, 3×3), of whose outputs `height` × `width` are wanted: bit 4y + x is set if the tile
/// holds a value over `ratio` times as large as any in the window of output (y, x).
uint16_t find_small_windows(const float* const* pixels, int64_t channels, int64_t height, int64_t width, float ratio);

/// Copies nine pixels in the order of a stored filter, channel by channel. If they are all zeros, it only returns
/// false.
bool gather_window(const float* const* pixels, int64_t channels, float* window);

float dot(const float* a, const float* b, int64_t count);

}  // namespace twinrun::cpu::simd
