#include "runtime/execution/device.h"

#include "runtime/core/buffer.h"
#include "runtime/core/storage.h"

namespace twinrun {

Traffic& Traffic::of_this_thread() {
  thread_local Traffic traffic;
  return traffic;
}

std::shared_ptr<void> Device::allocate(size_t size) const {
  ++Traffic::of_this_thread().allocations;
  return make_buffer(size);
}

void Device::allocate(Tensor& tensor) const {
  if (tensor.size() == 0) return TensorStorage::release(tensor);
  attach(tensor, {.device = this, .memory = allocate(tensor.byte_size())});
}

void Device::place(Tensor& tensor, const std::shared_ptr<void>& arena, size_t offset) const {
  if (tensor.size() > 0) attach(tensor, {.device = this, .memory = make_part(arena, offset), .is_in_arena = true});
}

void Device::transfer(const Tensor& from, Tensor& to) const {
  if (from.size() == 0) return;
  const size_t bytes = from.byte_size();
  Traffic& traffic = Traffic::of_this_thread();
  if (device_of(from) == nullptr) {
    ++traffic.uploads;
    traffic.uploaded_bytes += static_cast<int64_t>(bytes);
    write(handle_of(to), from.data(), bytes);
  } else if (device_of(to) == nullptr) {
    ++traffic.downloads;
    traffic.downloaded_bytes += static_cast<int64_t>(bytes);
    read(handle_of(from), to.data(), bytes);
  } else {
    traffic.device_bytes += 2 * static_cast<int64_t>(bytes);
    copy(handle_of(to), handle_of(from), bytes);
  }
}

Tensor Device::uploaded(const Tensor& tensor) const {
  Tensor placed = tensor;
  allocate(placed);
  transfer(tensor, placed);
  return placed;
}

void Device::wait() const {
  ++Traffic::of_this_thread().waits;
  finish();
}

const Device* device_of(const Tensor& tensor) {
  const Buffer* buffer = tensor.data() == nullptr ? buffer_of(tensor) : nullptr;
  return buffer != nullptr ? buffer->device : nullptr;
}

const Device* device_of(const Value& value) { return value.is_tensor() ? device_of(value.tensor()) : nullptr; }

void* handle_of(const Tensor& tensor) { return tensor.size() > 0 ? buffer_of(tensor)->memory.get() : nullptr; }

Tensor downloaded(const Tensor& tensor) {
  Tensor copy = TensorStorage::uninitialized(tensor.dtype(), tensor.shape());
  if (tensor.size() == 0) return copy;
  device_of(tensor)->transfer(tensor, copy);
  device_of(tensor)->wait();
  return copy;
}

Kernel make_copy_kernel(const Device& device, bool uploads) {
  const auto copy = [&device](const RunContext& r) { device.transfer(r.input(0), r.output()); };
  return {.name = uploads ? "upload" : "download",
          .prepare = [copy](const PrepareContext&) { return Prepared{.run = copy}; },
          .device = &device,
          .input_spaces = {uploads ? MemorySpace::host : MemorySpace::device},
          .output_space = uploads ? MemorySpace::device : MemorySpace::host};
}

}  // namespace twinrun
