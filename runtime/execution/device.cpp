#include "runtime/execution/device.h"

#include "runtime/core/buffer.h"
#include "runtime/core/storage.h"

namespace twinrun {

void Device::allocate(Tensor& tensor) const {
  if (tensor.size() == 0) return TensorStorage::release(tensor);
  const size_t bytes = tensor.byte_size();
  attach(tensor, {.device = this, .memory = make_buffer(bytes), .capacity = bytes, .used = bytes});
}

void Device::upload(const Tensor& from, Tensor& to) const {
  allocate(to);
  if (from.size() > 0) write(handle_of(to), from.data(), from.byte_size());
}

void Device::start_download(const Tensor& from, Tensor& to) const {
  if (from.size() > 0) read(handle_of(from), to.data(), from.byte_size());
}

void* handle_of(const Tensor& tensor) { return tensor.size() > 0 ? buffer_of(tensor)->memory.get() : nullptr; }

Tensor downloaded(const Tensor& tensor) {
  Tensor copy = TensorStorage::uninitialized(tensor.dtype(), tensor.shape());
  if (tensor.size() == 0) return copy;
  buffer_of(tensor)->device->start_download(tensor, copy);
  buffer_of(tensor)->device->wait();
  return copy;
}

Kernel make_copy_kernel(const Device& device, bool uploads) {
  const auto copy = [&device, uploads](const RunContext& r) {
    uploads ? device.upload(r.input(0), r.output()) : device.start_download(r.input(0), r.output());
  };
  return {.name = uploads ? "upload" : "download",
          .prepare = [copy](const PrepareContext&) { return Prepared{.run = copy}; },
          .device = &device,
          .input_spaces = {uploads ? MemorySpace::host : MemorySpace::device},
          .output_space = uploads ? MemorySpace::device : MemorySpace::host};
}

}  // namespace twinrun
