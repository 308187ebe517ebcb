#include "api/peak.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "backends/cpu/simd/peak.h"
#include "runtime/core/threads.h"

namespace twinrun {

double measure_peak_gflops(int threads) {
  // The best of many short tries, since anything else that runs can only slow one down.
  constexpr int kTries = 30;
  constexpr int64_t kRounds = 300'000;
  const ThreadScope scope(threads);
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    std::atomic<double> operations = 0;
    const auto start = std::chrono::steady_clock::now();
    parallel_for(threads, kRounds, [&](int64_t begin, int64_t end) {
      operations += cpu::simd::spin_multiply_adds((end - begin) * kRounds);
    });
    best = std::max(
        best, operations / std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace twinrun
