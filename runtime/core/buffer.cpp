#include "runtime/core/buffer.h"

#include <atomic>

#include "runtime/core/storage.h"

namespace twinrun {
namespace {

/// Takes the room behind `head`, if it is free and large enough.
bool claim_room(const Tensor& head, size_t bytes) {
  auto* buffer = std::get_deleter<Buffer>(TensorStorage::owner(head));
  size_t end = head.byte_size();
  return buffer != nullptr && head.data() == buffer->memory.get() && bytes <= buffer->capacity &&
         std::atomic_ref(buffer->used).compare_exchange_strong(end, bytes);
}

}  // namespace

const Buffer* buffer_of(const Tensor& tensor) { return std::get_deleter<Buffer>(TensorStorage::owner(tensor)); }

void attach(Tensor& tensor, Buffer buffer) {
  void* const address = buffer.device == nullptr ? buffer.memory.get() : nullptr;
  // A null owner would mean borrowed memory, and a device's handle may be null.
  const void* const owned = buffer.device == nullptr ? address : static_cast<const void*>(buffer.device);
  TensorStorage::adopt(tensor, address, {owned, std::move(buffer)});
}

void allocate_with_room(Tensor& tensor) {
  const size_t bytes = tensor.byte_size();
  // Doubling keeps the copies to one for each element, on average. Room that is never used takes no memory.
  attach(tensor, {.memory = allocate_bytes(2 * bytes), .capacity = 2 * bytes, .used = bytes});
}

void extend(Tensor& whole, const Tensor& head) {
  if (claim_room(head, whole.byte_size())) return TensorStorage::share(whole, head);
  allocate_with_room(whole);
  copy_contents(whole, head);
}

}  // namespace twinrun
