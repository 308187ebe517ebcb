#pragma once

#include <atomic>

/// A process has one, which every creation returns.
struct OrtEnv {
  /// For sessions without threads of their own. 0 means every core.
  std::atomic<int> shared_threads = 0;
  std::atomic<int> references = 0;
};
