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

/// Panels of float16 or bfloat16.
struct StoredHalves {
  DType dtype;
  std::shared_ptr<const uint16_t> panels;
};

class PairedGemm final : private PanelSource {
 public:
  static constexpr ErrorPattern kErrorPattern{.norm_roundings = 6};

  static const MicroKernel& kernel() { return micro_kernel_named("float32_paired"); }

  /// `fill` writes the panel of this number, of a `layout` for `kernel()`. Null if the weights are too uneven, or not
  /// finite. With `halves`, which hold the same numbers in that layout, it keeps no copy, but scales each block anew.
  static std::shared_ptr<const PairedGemm> of(const PanelLayout& layout,
                                              const std::function<void(int64_t, Word*)>& fill,
                                              StoredHalves halves = {});
  PairedGemm(const PanelLayout& layout, StoredHalves halves);

  int64_t k() const { return k_; }
  int64_t columns() const { return panels_.columns; }

  RowSlabs slabs_for(int64_t m) const { return {m, panels_.rows}; }
  /// `scratch` has room for a slab.
  void multiply(const GemmRows& a, int64_t m, const RowSlabs& slabs, const Epilogue& epilogue,
                std::byte* scratch) const;

 private:
  void provide(const Place& here, const Place& next, Word* buffer, GemmBlock& block) const override;

  int64_t first_term(int64_t block) const { return k_ * block / blocks_; }
  simd::PairedBlock block(int64_t index) const;
  int64_t block_words() const { return padded_terms_ + simd::kTrailerWords; }
  int64_t kept_words() const { return halves_.panels ? int64_t{simd::kTrailerWords} : block_words(); }

  const MicroKernel& kernel_ = kernel();
  int64_t k_, blocks_, padded_terms_;
  StoredHalves halves_;
  PanelLayout panels_;
  /// The last `kept_words` of each block of `panels_`.
  PackedMatrix kept_;
  std::vector<float> shares_;
};

}  // namespace twinrun::cpu
