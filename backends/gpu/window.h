// The windows of convolutions and pools.
#pragma once

#include "operators.h"

namespace twinrun::gpu {

/// Refuses a node unless it is real, and has one to three axes beyond the batch and the channels.
void require_image(const NodeView& node);

/// For each of those axes.
struct Window {
  Window(const NodeView& node, Sizes window_taps);

  /// The element of an image that a tap of an output pixel reads. `is_inside` is false in the padding, and
  /// `is_declared` only beyond it, where ceil_mode may reach.
  struct Pixel {
    Code offset, is_inside, is_declared;
  };
  /// `image` has the strides of the whole input.
  Pixel pixel(Writer& w, const Strides& image, std::span<const Code> at, std::span<const Code> tap) const;

  /// A loop for each axis.
  void for_each_tap(Writer& w, const std::function<void(std::span<const Code> tap)>& statements) const;

  Sizes input, output, taps, strides, dilations, before, after;
};

}  // namespace twinrun::gpu
