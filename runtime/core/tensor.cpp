#include "twinrun/tensor.h"

#include <cstring>

#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {

Tensor::Tensor(DType dtype, Shape shape) : Tensor(TensorStorage::uninitialized(dtype, std::move(shape))) {
  if (dtype != DType::string) std::memset(data_, 0, byte_size());
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner) {
  if (dtype == DType::undefined) throw UsageError("a tensor needs an element type");
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

size_t Tensor::byte_size() const { return ceil_div(checked_multiply(size_, bit_width(dtype_)), 8); }

Tensor Tensor::reshaped(Shape shape) const {
  Tensor view = borrow(dtype_, std::move(shape), data_, owner_);
  view.require_size(size_);
  return view;
}

Tensor Tensor::clone() const {
  Tensor copy = TensorStorage::uninitialized(dtype_, shape_);
  copy_contents(copy, *this);
  return copy;
}

void Tensor::require_dtype(DType wanted) const {
  if (wanted != dtype_) throw UsageError(message("the tensor holds {}, not {}", dtype_, wanted));
}

void Tensor::require_size(size_t count) const {
  if (count != static_cast<size_t>(size_)) {
    throw UsageError(message("the shape {} has room for {} elements, not {}", shape_, size_, count));
  }
}

}  // namespace twinrun
