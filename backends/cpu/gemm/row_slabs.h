// For a GEMM that copies A into another form first. It goes a slab of rows at a time, so that those are still cached
// when they are multiplied.
#pragma once

#include <algorithm>
#include <atomic>
#include <vector>

#include "backends/cpu/gemm/driver.h"
#include "backends/cpu/gemm/prefetch.h"
#include "backends/cpu/machine.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"

namespace twinrun::cpu {

/// In words. An odd number of cache lines keeps a tile's rows out of each other's cache sets.
inline int64_t copied_row_stride(int64_t words) { return (ceil_div(words, kLineWords) | 1) * kLineWords; }

struct Slab {
  int64_t top, rows;
  /// Room for the copies, at the slabs' stride, and for one more number of each.
  Word* memory;
  float* row_numbers;
  /// The rows of A that this thread takes next, if they are dense.
  Prefetch next;
};

class RowSlabs {
 public:
  /// For up to `m` rows, whose copies take this many words each.
  RowSlabs(int64_t m, int64_t words) : stride(copied_row_stride(words)) {
    // With enough slabs, each thread takes its own and none waits for another. Otherwise they share each one.
    constexpr int64_t kLeastForEachThread = 4;
    const int64_t most = std::max(kBlockRows, kCachedWords / 2 / stride);
    owners_ = m >= kLeastForEachThread * thread_count() * most ? thread_count() : 1;
    rows_ = even_block(m, most * thread_count() / owners_);
  }

  size_t bytes() const { return owners_ * bytes_of_one(); }

  template <class Body>
  void for_each(const GemmRows& a, int64_t m, std::byte* scratch, const Body& body) const {
    const bool is_dense = a.starts == nullptr && a.taps == nullptr;
    std::atomic<int64_t> taken = 0;
    parallel_for(owners_, kWorkPerThread, [&](int64_t owner, int64_t /*end*/) {
      Word* const memory = as_words(scratch + owner * bytes_of_one());
      for (int64_t top = taken.fetch_add(rows_), next = 0; top < m; top = next) {
        next = taken.fetch_add(rows_);
        body(Slab{top, std::min(rows_, m - top), memory, reinterpret_cast<float*>(memory + rows_ * stride),
                  is_dense && next < m ? Prefetch{a.row(next), std::min(rows_, m - next) * a.stride} : Prefetch{}});
      }
    });
  }

  int64_t stride;

 private:
  size_t bytes_of_one() const { return aligned_size(rows_ * (stride + 1) * sizeof(Word)); }

  int64_t owners_, rows_;
};

/// Calls `body(row, line)` in parallel, where `line` holds the row's `k` numbers. Denormals are flushed.
template <class Body>
void for_each_line(const GemmRows& a, int64_t m, int64_t k, const Body& body) {
  parallel_for(m, k, [&](int64_t begin, int64_t end) {
    const DenormalsFlushed flushed;
    std::vector<float> window(a.taps != nullptr ? k : 0);
    for (int64_t row = begin; row < end; ++row) {
      const auto* line = reinterpret_cast<const float*>(a.row(row));
      for (int64_t at = 0; at < std::ssize(window); at += a.run_length)
        std::copy_n(line + a.taps[at], a.run_length, &window[at]);
      body(row, window.empty() ? line : window.data());
    }
  });
}

}  // namespace twinrun::cpu
