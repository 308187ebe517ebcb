// The one GEMM driver. It blocks for the caches, packs, prefetches and divides the work among threads, around any
// micro-kernel. Matmuls, convolutions, attention and recurrent layers all go through it.
//
// K is split into blocks by its size alone. Each block is summed from zero, and the blocks are added in order. So a
// result has the same bits whatever M is, and however many threads there are.
#pragma once

#include "backends/cpu/gemm/packed_matrix.h"

namespace twinrun::cpu {

/// A smaller matrix that this run has written or read is likely to be in L2, and is not prefetched.
inline constexpr int64_t kCachedWords = 1 << 17;

/// For a B that is not packed ahead.
class PanelSource {
 public:
  /// Where a K block starts.
  struct Place {
    Panel panel;
    int64_t first_k;
  };
  /// Sets `b` and its strides for a block, and a prefetch of the one that this thread takes `next`, which may lie
  /// beyond K. `buffer` has room for a packed copy of `kMostBufferedK` rows.
  virtual void provide(const Place& here, const Place& next, Word* buffer, GemmBlock& block) const = 0;

  static constexpr int64_t kMostBufferedK = 512;
  /// KC.
  int64_t k_block = 0;
  /// Whether a K block goes across many panels before the next starts. Otherwise a panel is finished first.
  bool goes_across = false;

 protected:
  ~PanelSource() = default;
};

/// For accumulators that do not start from zero, as zero points require.
class InitialTerms {
 public:
  struct Place {
    int64_t panel;
    /// A vector for each row of the block, which keeps its values from one panel to the next.
    Word* row_memory;
    bool is_first_panel;
  };
  /// Sets `initial` for a block that covers all of K, and may use its accumulators for that.
  virtual void set(GemmBlock& block, const Place& place) const = 0;
  virtual bool uses_accumulators() const = 0;

 protected:
  ~InitialTerms() = default;
};

/// result = epilogue(A[m, k] × B[k, n]), where n is the panels' columns.
struct Gemm {
  const MicroKernel& kernel;
  int64_t m;
  GemmRows a;
  const PanelLayout& panels;
  const Word* b;
  const Epilogue& epilogue;
  int64_t k = panels.rows;
  /// Replaces `b`, unless it is null.
  const PanelSource* source = nullptr;
  const InitialTerms* initial = nullptr;
  /// For a grouped convolution: for each panel, how many words further on it reads A. Otherwise null.
  const int64_t* a_offsets = nullptr;
  const BlockFormat* format = nullptr;
  bool prefetches_panels = true;
  /// One run of memory that the caller reads next. It is prefetched in place of panels that stay cached anyway.
  Prefetch later;
};

/// Divides the work among threads where that pays. Denormals are flushed.
void multiply(const Gemm& gemm);
/// For a caller that has flushed denormals itself.
void multiply_on_this_thread(const Gemm& gemm);

/// Which share of the memory behind a panel to prefetch; by default none.
struct Lookahead {
  int64_t share = 0, shares = 0;
};

/// The driver's inner level, for callers that divide their own work: one packed panel, for any K. The block's epilogue
/// and its own prefetch go with the last K block.
void multiply_panel(const MicroKernel& kernel, GemmBlock& block, Lookahead lookahead = {});

/// The size of the fewest equal blocks of at most `most`.
inline int64_t even_block(int64_t total, int64_t most) {
  if (total <= most) return total;
  const int64_t blocks = (total + most - 1) / most;
  return (total + blocks - 1) / blocks;
}

}  // namespace twinrun::cpu
