#pragma once

#include "backends/cpu/conv/channelwise_simd.h"
#include "backends/cpu/elementwise/elementwise_simd.h"
#include "ops/nn/window.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace twinrun::cpu {

/// A window along one or two axes of a channels-last image, which treats each channel by itself. Padding is skipped.
class ChannelwiseWindow {
 public:
  /// `has_addend` is the node's. Whether that reaches the epilogue depends on the batch, and the bits must not.
  ChannelwiseWindow(const Window& window, int64_t channels, bool has_addend = false);

  /// Of one image of the result. With one axis, there is one row.
  int64_t height() const { return window_.output[0]; }
  int64_t width() const { return window_.output[1]; }
  int64_t work_per_row() const { return width() * channels_ * window_.kernel[0] * window_.kernel[1] / 4; }
  int64_t rows_per_window() const { return window_.extent(0); }
  /// The rows of the image that a row of the result reads are those from `first_read` up to `end_of_read`.
  int64_t first_read(int64_t row) const { return std::max<int64_t>(0, top_of(row)); }
  int64_t end_of_read(int64_t row) const { return std::min(window_.input[0], top_of(row) + window_.extent(0)); }

  /// Computes one row of the result into `y`. `x` holds the image from its row `x_top` on.
  void slide(int64_t row, const float* x, int64_t x_top, const float* weights, float* y,
             const Epilogue::Stages& stages) const;
  /// Computes all rows of `images` images, in parallel.
  void slide_over(int64_t images, const float* x, const float* weights, const Epilogue& epilogue) const;

 private:
  /// Neighbouring positions along an axis whose windows have the same taps inside the image.
  struct Stretch {
    int64_t begin, end, first_tap, end_tap;
  };

  std::vector<Stretch> stretches_along(int axis) const;
  int64_t top_of(int64_t row) const { return row * window_.strides[0] - window_.pads_begin[0]; }

  Window window_;
  int64_t channels_;
  bool has_addend_;
  /// Then a whole row is one stretch, and the kernel skips its padding.
  bool shares_loads_;
  std::vector<Stretch> down_, across_;
  /// For each stretch down, and within that each stretch across; from the first tap that is inside.
  std::vector<std::vector<simd::Tap>> taps_;
};

}  // namespace twinrun::cpu
