// The sliding window of convolution and pooling, over any number of spatial axes.
#pragma once

#include <vector>

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// One entry for each spatial axis in each list. Padding is resolved: `auto_pad` has become numbers.
struct Window {
  Shape input, kernel, strides, dilations, pads_begin, pads_end, output;

  /// The length of the input that one window spans.
  int64_t extent(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
};

/// Reads auto_pad, pads, strides, dilations and ceil_mode.
Window window_of(const NodeView& node, const Shape& input, const Shape& kernel);
/// The same output sizes, for an input whose sizes may be symbols.
Dims window_output(const NodeView& node, const Dims& input, const Shape& kernel);

/// The window of an operator that spreads each input position over its output, as ConvTranspose does. It also reads
/// output_padding and output_shape. Padding is what gets cropped from the output; a negative `pads_end` lengthens it.
Window transposed_window_of(const NodeView& node, const Shape& input, const Shape& kernel);
Dims transposed_window_output(const NodeView& node, const Dims& input, const Shape& kernel);

/// What follows the batch and channel axes.
template <class T>
std::vector<T> spatial_part(const std::vector<T>& shape) {
  return {shape.begin() + 2, shape.end()};
}

inline constexpr int64_t kInPadding = -1;
/// Where a window hangs over even the padding, as ceil_mode allows.
inline constexpr int64_t kPastPadding = -2;
/// For each kernel position, and within that each output position: the position read in one channel of the input.
std::vector<int64_t> window_taps(const Window& window);

}  // namespace twinrun
