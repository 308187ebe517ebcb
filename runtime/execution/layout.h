#pragma once

#include "twinrun/value.h"

namespace twinrun {

/// The order of a tensor's elements in memory. Its shape stays the model's whatever the layout.
enum class Layout : uint8_t {
  plain,
  channels_last,  ///< Axis 1 varies fastest; for rank 3 and above.
  on_device,      ///< Plain, in the memory of a Device.
};

/// The axes of `shape` in the order in which memory holds them.
Shape memory_order(const Shape& shape, Layout layout);
/// The stride of each axis of `shape`, in elements.
Shape strides_of(const Shape& shape, Layout layout);

/// Slow, plain conversions, for observers and fallbacks.
Value to_plain(const Value& value, Layout layout);
Tensor from_plain(const Tensor& tensor, Layout layout);

}  // namespace twinrun
