// What a tensor's memory is, apart from the tensor: where it lies, and how much of it there is.
#pragma once

#include <memory>

#include "twinrun/tensor.h"

namespace twinrun {

class Device;

/// The memory behind a tensor that lies on a device, or that has room to grow. Other tensors have no Buffer.
struct Buffer {
  /// Null for the host's memory.
  const Device* device = nullptr;
  /// An address, or the device's handle. Its deleter frees the memory.
  std::shared_ptr<void> memory;
  /// These two are for the host's memory.
  size_t capacity = 0;
  /// The bytes that some tensor holds. They never change, so tensors of several lengths can share one buffer.
  size_t used = 0;
  /// A later step of the run will write over it.
  bool is_in_arena = false;

  /// A buffer is the deleter of its tensors' owner, which is how a tensor leads back to it.
  void operator()(const void* /*owned*/) { memory.reset(); }
};

/// Null if the tensor has none.
const Buffer* buffer_of(const Tensor& tensor);

/// Makes `buffer` the memory of `tensor`. On a device, the tensor's `data()` is null.
void attach(Tensor& tensor, Buffer buffer);

/// Gives `tensor` host memory that is not initialized, with room behind it.
void allocate_with_room(Tensor& tensor);

/// Gives `whole` host memory that starts with the bytes of `head`; the caller fills the rest. If `head` is itself such
/// a result, and nothing has been appended to it yet, the two share a buffer and nothing is copied.
void extend(Tensor& whole, const Tensor& head);

}  // namespace twinrun
