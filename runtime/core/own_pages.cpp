#include "runtime/core/own_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "runtime/core/storage.h"

namespace twinrun {
namespace {

/// As the deleter of a tensor's owner, it marks that tensor.
struct OwnPages {
  void operator()(const void* /*owned*/) { owner.reset(); }
  std::shared_ptr<const void> owner;
};

}  // namespace

Tensor in_own_pages(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner) {
  return Tensor::borrow(dtype, std::move(shape), data, {data, OwnPages{std::move(owner)}});
}

void discard_bytes(const Tensor& tensor, size_t begin, size_t end) {
  const std::shared_ptr<const void>& owner = TensorStorage::owner(tensor);
  if (TensorStorage::is_shared(tensor) || std::get_deleter<OwnPages>(owner) == nullptr || owner.get() != tensor.data())
    return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE)), first = (begin + page - 1) / page, last = end / page;
  auto* const start = static_cast<std::byte*>(const_cast<void*>(tensor.data()));
  if (first < last) madvise(start + first * page, (last - first) * page, MADV_DONTNEED);
}

}  // namespace twinrun
