// Keeps a matmul to the rows that the model's outputs depend on: see FusedMatMul. A row's bits do not depend on which
// others are multiplied with it.
#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/gemm/micro_kernel.h"
#include "runtime/execution/kernel.h"

namespace twinrun::cpu {

inline bool has_unused_rows(const NodeView& matmul) { return matmul.has_attr("used_positions"); }

class UsedRows {
 public:
  UsedRows(const PrepareContext& c, int64_t rows);

  /// Calls `gemm(a, m, epilogue)` for the used rows, or for all where that is no slower. The addend is the
  /// result there only if it is in `epilogue`.
  template <class Gemm>
  void multiply(const RunContext& r, const GemmRows& a, const Epilogue& epilogue, const Gemm& gemm) const {
    if (batch_ == 0 || !r.may_skip_rows() || !multiply_some(r, a, epilogue, std::cref(gemm))) gemm(a, rows_, epilogue);
  }

 private:
  using Marks = std::vector<uint8_t>;

  bool multiply_some(const RunContext& r, const GemmRows& a, const Epilogue& epilogue,
                     const std::function<void(const GemmRows&, int64_t, const Epilogue&)>& gemm) const;
  /// Returns false if every position must count as used.
  bool mark_unmasked(const Tensor& mask, Marks& used) const;

  int64_t rows_;
  /// 0 for a matmul that has no unused rows.
  int64_t batch_ = 0, length_ = 0;
  /// For each position, whether every item uses it.
  Marks always_;
  bool has_mask_ = false, has_weights_ = false;
  double mask_gap_ = 0;
};

}  // namespace twinrun::cpu
