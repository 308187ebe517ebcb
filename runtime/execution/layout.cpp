#include "runtime/execution/layout.h"

#include <algorithm>

#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/execution/device.h"

namespace twinrun {

Shape memory_order(const Shape& shape, Layout layout) {
  Shape ordered = shape;
  if (layout == Layout::channels_last) std::rotate(ordered.begin() + 1, ordered.begin() + 2, ordered.end());
  return ordered;
}

Shape strides_of(const Shape& shape, Layout layout) {
  Shape strides = strides_of(memory_order(shape, layout));
  if (layout == Layout::channels_last) std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return strides;
}

Value to_plain(const Value& value, Layout layout) {
  if (layout == Layout::plain) return value;
  const Tensor& tensor = value.tensor();
  if (layout == Layout::on_device) return downloaded(tensor);
  Tensor plain = TensorStorage::uninitialized(tensor.dtype(), tensor.shape());
  copy_strided(plain, tensor.shape(), tensor, 0, strides_of(tensor.shape(), layout));
  return plain;
}

Tensor from_plain(const Tensor& tensor, Layout layout) {
  if (layout == Layout::plain || tensor.rank() == 0) return tensor;
  Tensor laid_out = TensorStorage::uninitialized(tensor.dtype(), tensor.shape());
  copy_strided(laid_out, memory_order(tensor.shape(), layout), tensor, 0,
               memory_order(strides_of(tensor.shape()), layout));
  return laid_out;
}

}  // namespace twinrun
