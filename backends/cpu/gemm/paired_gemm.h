// A float32 GEMM with constant weights, by Winograd's inner product: see paired_lines.h.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/gemm/paired_lines.h"
#include "backends/cpu/gemm/row_slabs.h"
#include "runtime/execution/backend.h"

namespace twinrun::cpu {

/// Why a node should keep to the usual kernel, unless this one is forced; or nothing. `m` is a likely number of rows.
std::string_view obstacle_to_pairing(const KernelRequest& request, int64_t m, const PanelLayout& weights,
                                     bool has_windows = false);

class PairedGemm {
 public:
  static constexpr ErrorPattern kErrorPattern{.norm_roundings = 6};

  static const MicroKernel& kernel() { return micro_kernel_named("float32_paired"); }

  /// `fill` writes the panel of this number, of a `layout` for `kernel()`. Null if the weights are too uneven, or not
  /// finite.
  static std::shared_ptr<const PairedGemm> of(const PanelLayout& layout,
                                              const std::function<void(int64_t, Word*)>& fill);
  explicit PairedGemm(const PanelLayout& layout);

  int64_t k() const { return k_; }
  int64_t columns() const { return packed_.columns; }

  RowSlabs slabs_for(int64_t m) const { return {m, packed_.rows}; }
  /// `scratch` has room for a slab.
  void multiply(const GemmRows& a, int64_t m, const RowSlabs& slabs, const Epilogue& epilogue,
                std::byte* scratch) const;

 private:
  simd::PairedBlock block(int64_t index) const;
  int64_t block_words() const { return padded_terms_ + simd::kTrailerWords; }

  const MicroKernel& kernel_ = kernel();
  int64_t k_, blocks_, padded_terms_;
  PackedMatrix packed_;
  std::vector<float> shares_;
};

}  // namespace twinrun::cpu
