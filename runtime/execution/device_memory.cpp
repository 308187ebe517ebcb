#include "runtime/execution/device_memory.h"

#include <algorithm>
#include <bit>

#include "runtime/core/buffer.h"
#include "runtime/core/storage.h"

namespace twinrun {

const std::shared_ptr<void>& DeviceMemory::arena(const Device& device, size_t bytes) {
  Block& arena = arenas_[&device];
  if (bytes > arena.bytes) {
    arena = {};
    arena = {device.allocate(bytes), bytes};
  }
  return arena.memory;
}

void DeviceMemory::start_run() {
  // A state is held through the next run, so its two blocks take turns.
  constexpr uint64_t kRunsKept = 3;
  ++run_;
  std::erase_if(blocks_, [&](const Block& block) { return block.is_free() && block.last_run + kRunsKept < run_; });
}

void DeviceMemory::allocate(const Device& device, Tensor& tensor) {
  if (tensor.size() == 0) return TensorStorage::release(tensor);
  // Up to a quarter more, so that a cache can grow for a while. Without parts, a buffer may be taken to be as
  // large as its tensor.
  const size_t step = device.has_parts() ? std::max<size_t>(4096, std::bit_floor(tensor.byte_size()) / 4) : 1;
  const size_t bytes = (tensor.byte_size() + step - 1) / step * step;
  const auto [first, last] = std::ranges::equal_range(blocks_, bytes, {}, &Block::bytes);
  auto block = std::find_if(first, last, [&](const Block& own) { return own.device == &device && own.is_free(); });
  if (block == last) block = blocks_.insert(last, {device.allocate(bytes), bytes, &device});
  block->last_run = run_;
  attach(tensor, {.device = &device, .memory = block->memory});
}

}  // namespace twinrun
