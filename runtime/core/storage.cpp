#include "runtime/core/storage.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "runtime/core/dtype.h"
#include "runtime/core/shape.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
/// The part of a slab that is never used takes no memory.
constexpr size_t kSlab = size_t{64} << 20;

/// The charge is made first, so that nothing is allocated past a limit.
template <class Memory>
struct Charged {
  explicit Charged(size_t bytes) : charge(bytes) {}
  MemoryCharge charge;
  Memory memory;
};

/// Leaves room behind the object, and says where.
template <class T>
struct WithTail {
  using value_type = T;
  WithTail(size_t bytes, void** tail) : bytes(bytes), tail(tail) {}
  template <class Other>
  explicit(false) WithTail(const WithTail<Other>& other) : WithTail(other.bytes, other.tail) {}

  T* allocate(size_t count) const {
    T* const object = static_cast<T*>(operator new(count * sizeof(T) + bytes));
    *tail = object + count;
    return object;
  }
  void deallocate(T* object, size_t /*count*/) const { operator delete(object); }

  size_t bytes;
  void** tail;
};

/// Small tensors are many, so the charge and the elements take one allocation between them.
std::shared_ptr<std::byte> allocate_small(size_t count) {
  size_t space = count + kAlignment;
  void* start = nullptr;
  auto charge = std::allocate_shared<MemoryCharge>(WithTail<MemoryCharge>(space, &start), count);
  auto* const elements = static_cast<std::byte*>(std::align(kAlignment, count, start, space));
  ASAN_POISON_MEMORY_REGION(elements + count, space - count);
  return {std::move(charge), elements};
}

std::shared_ptr<std::byte> allocate_uncharged(size_t count) {
  // Huge pages spare the TLB when weights and arenas stream through the cache.
  const size_t alignment = count >= kHugePage ? kHugePage : kAlignment;
  size_t space = count + alignment;
  auto block = std::make_shared_for_overwrite<std::byte[]>(space);
  void* start = block.get();
  std::align(alignment, count, start, space);
  if (alignment == kHugePage) madvise(start, count / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {std::move(block), static_cast<std::byte*>(start)};
}

struct Slab {
  std::shared_ptr<std::byte> memory = allocate_uncharged(kSlab);
  std::atomic<size_t> used = 0;
};

std::shared_ptr<std::byte> allocate_from_slab(size_t count) {
  thread_local std::weak_ptr<Slab> current;
  std::shared_ptr<Slab> slab = current.lock();
  if (!slab || slab->used + count > kSlab) current = slab = std::make_shared<Slab>();
  const size_t size = aligned_size(count), start = slab->used.fetch_add(size);
  // A kernel may give up halfway through its packing. The next one then gets that memory.
  return {slab->memory.get() + start, [slab, start, end = start + size](std::byte*) mutable {
            slab->used.compare_exchange_strong(end, start);
            slab.reset();
          }};
}

std::shared_ptr<std::byte> charge_for(size_t count, std::shared_ptr<std::byte> (*allocate)(size_t)) {
  auto charged = std::make_shared<Charged<std::shared_ptr<std::byte>>>(count);
  charged->memory = allocate(count);
  std::byte* const start = charged->memory.get();
  return {std::move(charged), start};
}

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(size_t count) {
  return count < kHugePage ? allocate_small(count) : charge_for(count, allocate_uncharged);
}

std::shared_ptr<std::byte> allocate_weights(size_t count) {
  // A small model is not worth a huge page.
  constexpr size_t kLeast = size_t{32} << 10;
  return count < kLeast || count > kSlab / 2 ? allocate_bytes(count) : charge_for(count, allocate_from_slab);
}

Tensor TensorStorage::uninitialized(DType dtype, Shape shape) {
  Tensor tensor = Tensor::borrow(dtype, std::move(shape), nullptr);
  reallocate(tensor);
  return tensor;
}

void TensorStorage::reallocate(Tensor& tensor) {
  const size_t bytes = tensor.byte_size();
  if (tensor.dtype_ == DType::string) {
    auto strings = std::make_shared<Charged<std::vector<std::string>>>(bytes);
    strings->memory.resize(tensor.size_);
    tensor.data_ = strings->memory.data();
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
