#include "runtime/core/storage.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"
#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

void require_fits_machine(size_t bytes) {
  static const size_t installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (bytes > installed) {
    throw ModelError(message("a tensor of {} bytes does not fit in this machine's {} bytes", bytes, installed));
  }
}

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(size_t count) {
  require_fits_machine(count);
  // Huge pages spare the TLB when weights and arenas stream through the cache.
  const size_t alignment = count >= kHugePage ? kHugePage : kAlignment;
  size_t space = count + alignment;
  auto block = std::make_shared_for_overwrite<std::byte[]>(space);
  void* start = block.get();
  std::align(alignment, count, start, space);
  if (alignment == kHugePage) madvise(start, count / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {std::move(block), static_cast<std::byte*>(start)};
}

std::shared_ptr<std::byte> allocate_weights(size_t count) {
  // A small model is not worth a huge page. The part of a slab that is never used takes no memory.
  constexpr size_t kLeast = size_t{32} << 10, kSlab = size_t{64} << 20;
  if (count < kLeast || count > kSlab / 2) return allocate_bytes(count);
  thread_local std::weak_ptr<std::byte> current;
  thread_local size_t used = 0;
  std::shared_ptr<std::byte> slab = current.lock();
  if (!slab || used + count > kSlab) {
    current = slab = allocate_bytes(kSlab);
    used = 0;
  }
  return {slab, slab.get() + std::exchange(used, used + aligned_size(count))};
}

Tensor TensorStorage::uninitialized(DType dtype, Shape shape) {
  Tensor tensor = Tensor::borrow(dtype, std::move(shape), nullptr);
  reallocate(tensor);
  return tensor;
}

void TensorStorage::reallocate(Tensor& tensor) {
  const size_t bytes = tensor.byte_size();
  if (tensor.dtype_ == DType::string) {
    require_fits_machine(bytes);
    auto strings = std::make_shared<std::vector<std::string>>(tensor.size_);
    tensor.data_ = strings->data();
    tensor.owner_ = std::move(strings);
    return;
  }
  auto memory = allocate_bytes(bytes);
  if (bit_width(tensor.dtype_) < 8) std::memset(memory.get(), 0, bytes);
  tensor.data_ = memory.get();
  tensor.owner_ = std::move(memory);
}

void copy_contents(Tensor& to, const Tensor& from) {
  if (from.dtype() == DType::string) {
    std::ranges::copy(from.values<std::string>(), to.values<std::string>().begin());
  } else if (from.size() > 0) {
    std::memcpy(to.data(), from.data(), from.byte_size());
  }
}

}  // namespace twinrun
