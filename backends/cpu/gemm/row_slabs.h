// For a GEMM that copies A into another form first. It goes a slab of rows at a time, so that those are still cached
// when they are multiplied.
#pragma once

#include <algorithm>
#include <vector>

#include "backends/cpu/gemm/driver.h"
#include "backends/cpu/gemm/prefetch.h"
#include "backends/cpu/machine.h"
#include "runtime/core/shape.h"
#include "runtime/core/threads.h"

namespace twinrun::cpu {

struct RowSlabs {
  /// For `m` rows that take this many words each.
  RowSlabs(int64_t m, int64_t words)
      // An odd number of cache lines keeps a tile's rows out of each other's cache sets.
      : stride((ceil_div(words, kLineWords) | 1) * kLineWords),
        rows(even_block(m, thread_count() * std::max(kBlockRows, kCachedWords / 2 / stride))) {}

  size_t bytes() const { return rows * stride * sizeof(Word); }

  int64_t stride, rows;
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
