#include "runtime/execution/output_memory.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "runtime/core/dtype.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

namespace twinrun {
namespace {

bool is_worth_keeping(const Tensor& tensor) {
  constexpr size_t kPage = 4096;
  return tensor.byte_size() >= kPage && tensor.dtype() != DType::string && bit_width(tensor.dtype()) >= 8;
}

}  // namespace

void OutputMemory::allocate(Tensor& tensor) {
  if (!is_worth_keeping(tensor)) return TensorStorage::reallocate(tensor);
  if (next_ == blocks_.size()) blocks_.emplace_back();
  auto& [block, other] = blocks_[next_++];
  if (block.memory.use_count() > 1) std::swap(block, other);
  const size_t bytes = tensor.byte_size();
  if (!block.can_take(bytes)) block = {allocate_bytes(bytes), bytes};
  hand_out(block, tensor);
}

void OutputMemory::allocate_late(Tensor& tensor) {
  // The allocator keeps smaller blocks by itself, and larger ones get huge pages, which are cheap to fault in.
  constexpr size_t kLeastBytes = 32 << 10, kMostBytes = 2 << 20, kMostBlocks = 6;
  const size_t bytes = tensor.byte_size();
  if (!is_worth_keeping(tensor) || bytes < kLeastBytes || bytes > kMostBytes) return TensorStorage::reallocate(tensor);
  auto block = std::ranges::find_if(late_blocks_, [&](const Block& own) { return own.can_take(bytes); });
  if (block == late_blocks_.end()) {
    if (late_blocks_.size() == kMostBlocks) late_blocks_.erase(late_blocks_.begin());
    block = late_blocks_.insert(late_blocks_.end(), {allocate_bytes(bytes), bytes});
  }
  hand_out(*block, tensor);
}

void OutputMemory::hand_out(const Block& block, Tensor& tensor) {
  // The thread that let go of the block may have been another.
  std::atomic_thread_fence(std::memory_order_acquire);
  // An owner of its own, so that the tensor does not count as shared.
  TensorStorage::adopt(tensor, block.memory.get(), std::make_shared<std::shared_ptr<std::byte>>(block.memory));
}

Tensor OutputMemory::copy_of(const Tensor& tensor) {
  if (!is_worth_keeping(tensor)) return tensor.clone();
  Tensor copy = tensor;
  allocate(copy);
  const auto bytes = static_cast<int64_t>(tensor.byte_size());
  constexpr int64_t kPiece = 64;
  parallel_for((bytes + kPiece - 1) / kPiece, kPiece / 4, [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<std::byte*>(copy.data()) + begin * kPiece,
                static_cast<const std::byte*>(tensor.data()) + begin * kPiece,
                std::min(end * kPiece, bytes) - begin * kPiece);
  });
  return copy;
}

}  // namespace twinrun
