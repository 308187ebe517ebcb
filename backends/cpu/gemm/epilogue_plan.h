#pragma once

#include "backends/cpu/gemm/epilogue.h"
#include "backends/cpu/gemm/trailing_passes.h"

namespace twinrun::cpu {

/// Divides the addends and the activation of a fused node between an Epilogue and passes after the kernel. The kernel
/// sees output 0 as rows, along the axis that is last in memory.
class EpiloguePlan {
 public:
  /// `bias`, unless it is negative, is an input known to be one row.
  EpiloguePlan(const PrepareContext& c, Layout layout, int64_t columns, int bias, const std::vector<int>& addends);

  /// For a result with no addends, which need not be output 0.
  EpiloguePlan(int bias, const std::optional<simd::UnaryFunction>& activation) : bias_(bias) {
    set_activation(activation);
  }

  /// For `Prepared::shares_input`, if the kernel reads each element of the addend only before it writes that element.
  int overwritable_input() const { return overwritable_; }
  Epilogue for_run(const RunContext& r) const;
  void after_kernel(const RunContext& r) const { passes_(r); }

 private:
  void set_activation(const std::optional<simd::UnaryFunction>& activation);

  int bias_, addend_ = -1, overwritable_ = -1;
  Epilogue epilogue_;
  TrailingPasses passes_;
};

}  // namespace twinrun::cpu
