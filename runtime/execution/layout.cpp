#include "runtime/execution/layout.h"

#include <algorithm>

#include "runtime/core/buffer.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/execution/device.h"

namespace twinrun {

Shape memory_order(const Shape& shape, Layout layout) {
  Shape ordered = shape;
  const auto first = ordered.begin();
  if (layout == Layout::channels_last && shape.size() > 2) std::rotate(first + 1, first + 2, ordered.end());
  if (const int axis = outermost_axis(layout); axis > 0) std::rotate(first, first + axis, first + axis + 1);
  return ordered;
}

Shape strides_of(const Shape& shape, Layout layout) {
  Shape strides = strides_of(memory_order(shape, layout));
  const auto first = strides.begin();
  if (layout == Layout::channels_last && shape.size() > 2) std::rotate(first + 1, strides.end() - 1, strides.end());
  if (const int axis = outermost_axis(layout); axis > 0) std::rotate(first, first + 1, first + axis + 1);
  return strides;
}

Value to_plain(const Value& value, Placement from) {
  if (from == Placement{} && device_of(value) == nullptr) return value;
  const Tensor& tensor = value.tensor();
  if (from.layout == Layout::plain) return downloaded(tensor);
  Tensor plain = TensorStorage::uninitialized(tensor.dtype(), tensor.shape());
  copy_strided(plain, tensor.shape(), tensor, 0, strides_of(tensor.shape(), from.layout));
  return plain;
}

Tensor from_plain(const Tensor& tensor, Placement to) {
  if (to.device != nullptr) return to.device->uploaded(tensor);
  Tensor placed = tensor;
  if (to.layout == Layout::plain) return placed;
  outermost_axis(to.layout) > 0 ? allocate_with_room(placed) : TensorStorage::reallocate(placed);
  copy_strided(placed, memory_order(tensor.shape(), to.layout), tensor, 0,
               memory_order(strides_of(tensor.shape()), to.layout));
  return placed;
}

}  // namespace twinrun
