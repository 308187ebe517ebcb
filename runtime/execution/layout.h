#pragma once

#include "twinrun/value.h"

namespace twinrun {

/// The order of a tensor's elements in memory. Its shape stays the model's whatever the layout.
enum class Layout : uint8_t {
  plain,
  channels_last,  ///< Axis 1 varies fastest; for rank 3 and above.
  // The values that follow are those of `with_outermost`.
};

/// The layout in which `axis` varies slowest, so that a tensor grows along it at its end, as a KV cache does.
constexpr Layout with_outermost(int axis) { return axis == 0 ? Layout::plain : static_cast<Layout>(axis + 1); }
constexpr int outermost_axis(Layout layout) {
  return layout > Layout::channels_last ? static_cast<int>(layout) - 1 : 0;
}

class Device;

/// How a value is held: in which order, and in whose memory.
struct Placement {
  Layout layout = Layout::plain;
  /// Null for the host. A value on a device is plain.
  const Device* device = nullptr;

  bool operator==(const Placement&) const = default;
};

/// The axes of `shape` in the order in which memory holds them.
Shape memory_order(const Shape& shape, Layout layout);
/// The stride of each axis of `shape`, in elements.
Shape strides_of(const Shape& shape, Layout layout);

/// Slow, simple conversions to and from plain host memory, for observers and fallbacks.
Value to_plain(const Value& value, Placement from);
Tensor from_plain(const Tensor& tensor, Placement to);

}  // namespace twinrun
