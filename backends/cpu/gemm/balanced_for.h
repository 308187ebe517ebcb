// Parallel work for cores of unequal speed, as on a shared machine or a hybrid processor.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "runtime/core/threads.h"

namespace twinrun::cpu {

/// As `parallel_for`, but a thread that is done takes pieces off the end of its neighbour's share. Results must not
/// depend on who computes them.
template <class Body>
void balanced_for(int64_t count, int64_t work_per_item, const Body& body) {
  // The last two of a share's eighths can change hands, if they are long enough to be worth moving their data.
  constexpr int64_t kPieces = 8, kMovable = 2;
  const int64_t threads = thread_count(), pieces = threads * kPieces;
  if (threads == 1 || count < pieces || count / pieces * work_per_item < 2 * kWorkPerThread)
    return parallel_for(count, work_per_item, body);

  struct alignas(64) Claims : std::array<std::atomic_flag, kMovable> {};
  std::vector<Claims> claims(threads);
  const auto run = [&](int64_t share, int64_t first, int64_t end) {
    body(count * (share * kPieces + first) / pieces, count * (share * kPieces + end) / pieces);
  };
  const auto take = [&](int64_t share, int64_t piece) {
    if (!claims[share][piece].test_and_set(std::memory_order_relaxed))
      run(share, kPieces - kMovable + piece, kPieces - kMovable + piece + 1);
  };
  parallel_for(threads, kWorkPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t share = begin; share < end; ++share) {
      run(share, 0, kPieces - kMovable);
      for (int64_t piece = 0; piece < kMovable; ++piece) take(share, piece);
    }
    for (int64_t piece = kMovable - 1; piece >= 0; --piece) take(end % threads, piece);
  });
}

}  // namespace twinrun::cpu
