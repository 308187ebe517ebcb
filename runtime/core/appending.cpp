#include "runtime/core/appending.h"

#include <algorithm>
#include <atomic>

#include "runtime/core/shape.h"
#include "runtime/core/storage.h"

namespace twinrun {
namespace {

/// The deleter of the memory's owner, which is how a tensor leads back to it.
struct Room {
  std::shared_ptr<std::byte> memory;
  size_t capacity;
  size_t used;

  void operator()(const void* /*start*/) { memory.reset(); }
};

/// Takes the room behind `head`, if it is free and large enough.
bool claim(const Tensor& head, size_t bytes) {
  Room* room = std::get_deleter<Room>(TensorStorage::owner(head));
  size_t end = head.byte_size();
  return room != nullptr && head.data() == room->memory.get() && bytes <= room->capacity &&
         std::atomic_ref(room->used).compare_exchange_strong(end, bytes);
}

}  // namespace

Tensor appended(const Tensor& head, const Tensor& tail) {
  Shape shape = head.shape();
  shape[0] = checked_add(shape[0], tail.shape()[0]);
  Tensor result = Tensor::borrow(head.dtype(), std::move(shape), nullptr);
  const size_t bytes = result.byte_size();
  if (claim(head, bytes)) {
    TensorStorage::share(result, head);
  } else {
    // Doubling keeps the copies to one for each element, on average. Room that is never used takes no memory.
    const std::shared_ptr<std::byte> memory = allocate_bytes(2 * bytes);
    TensorStorage::adopt(result, memory.get(), {memory.get(), Room{memory, 2 * bytes, bytes}});
    copy_contents(result, head);
  }
  std::copy_n(static_cast<const std::byte*>(tail.data()), tail.byte_size(),
              static_cast<std::byte*>(result.data()) + head.byte_size());
  return result;
}

}  // namespace twinrun
