#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>

namespace twinrun {

/// Keeps the most recently used few of something costly to make. Safe to share between threads.
template <class Key, class Item>
class BoundedCache {
 public:
  explicit BoundedCache(size_t capacity) : capacity_(capacity) {}

  /// `make` returns a shared_ptr. It runs unlocked, so two threads that miss at once may both call it.
  template <class Make>
  std::shared_ptr<const Item> get(const Key& key, const Make& make) const {
    {
      const std::scoped_lock lock(mutex_);
      const auto found = std::ranges::find(entries_, key, &Entry::first);
      if (found != entries_.end()) {
        entries_.splice(entries_.begin(), entries_, found);
        return found->second;
      }
    }
    std::shared_ptr<const Item> item = make();
    const std::scoped_lock lock(mutex_);
    entries_.emplace_front(key, item);
    if (entries_.size() > capacity_) entries_.pop_back();
    return item;
  }

  void clear() const {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
  }

 private:
  using Entry = std::pair<Key, std::shared_ptr<const Item>>;
  size_t capacity_;
  mutable std::mutex mutex_;
  mutable std::list<Entry> entries_;
};

}  // namespace twinrun
