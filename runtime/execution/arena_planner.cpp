#include "runtime/execution/arena_planner.h"

#include <map>
#include <set>

#include "runtime/core/shape.h"
#include "runtime/core/storage.h"

namespace twinrun {
namespace {

/// A best-fit allocator over offsets, which grows at its end.
class FreeList {
 public:
  size_t take(size_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      erase(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    size_t offset = end_;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_) {
      offset = by_offset_.rbegin()->first;
      erase(offset);
    }
    end_ = checked_add(static_cast<int64_t>(offset), static_cast<int64_t>(bytes));
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += erase(offset + bytes);
    if (const auto after = by_offset_.lower_bound(offset); after != by_offset_.begin()) {
      const auto [start, size] = *std::prev(after);
      if (start + size == offset) {
        bytes += erase(start);
        offset = start;
      }
    }
    insert(offset, bytes);
  }

  size_t end() const { return end_; }

 private:
  void insert(size_t offset, size_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }
  size_t erase(size_t offset) {
    const size_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

}  // namespace

ArenaLayout plan_arena(std::span<const Lifetime> blocks) {
  ArenaLayout layout{std::vector<size_t>(blocks.size())};
  FreeList free;
  std::multimap<int, size_t> alive;  // By last step.
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].bytes == 0) continue;
    for (; !alive.empty() && alive.begin()->first < blocks[i].first_step; alive.erase(alive.begin())) {
      const size_t ended = alive.begin()->second;
      free.give_back(layout.offsets[ended], aligned_size(blocks[ended].bytes));
    }
    layout.offsets[i] = free.take(aligned_size(blocks[i].bytes));
    alive.emplace(blocks[i].last_step, i);
  }
  layout.bytes = free.end();
  return layout;
}

}  // namespace twinrun
