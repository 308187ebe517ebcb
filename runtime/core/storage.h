// The memory behind tensors.
#pragma once

#include <cstddef>
#include <memory>

#include "twinrun/tensor.h"

namespace twinrun {

/// A cache line, which is also the widest vector.
inline constexpr size_t kAlignment = 64;
constexpr size_t aligned_size(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

/// Aligned, uninitialized memory. Throws ModelError when the machine cannot give it.
std::shared_ptr<std::byte> allocate_bytes(size_t count);

/// The same, for what lives as long as a session. Consecutive calls share huge pages, and give consecutive memory.
std::shared_ptr<std::byte> allocate_weights(size_t count);

/// What the runtime may do with a tensor and its users may not.
struct TensorStorage {
  /// Numbers are left unset. Packed types are zeroed, so that their spare bits are defined.
  static Tensor uninitialized(DType dtype, Shape shape);

  /// Gives `tensor` fresh memory of its present size.
  static void reallocate(Tensor& tensor);
  /// Points `tensor` at the elements of `source`, keeping its own type and shape.
  static void share(Tensor& tensor, const Tensor& source) {
    tensor.data_ = source.data_;
    tensor.owner_ = source.owner_;
  }
  static void adopt(Tensor& tensor, void* data, std::shared_ptr<const void> owner) {
    tensor.data_ = data;
    tensor.owner_ = std::move(owner);
  }
  static void point_at(Tensor& tensor, void* data) { tensor.data_ = data; }
  static void release(Tensor& tensor) {
    tensor.data_ = nullptr;
    tensor.owner_.reset();
  }
  static const std::shared_ptr<const void>& owner(const Tensor& tensor) { return tensor.owner_; }
  /// Whether the tensor does not keep its elements alive.
  static bool is_borrowed(const Tensor& tensor) { return tensor.owner_ == nullptr; }
  /// Whether anything else can reach the elements.
  static bool is_shared(const Tensor& tensor) { return tensor.owner_.use_count() != 1; }
};

/// Copies all elements between tensors of one type and size.
void copy_contents(Tensor& to, const Tensor& from);

}  // namespace twinrun
