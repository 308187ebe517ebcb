#pragma once

#include "backends/cpu/epilogue.h"
#include "backends/cpu/simd/finish.h"

#include <optional>

namespace twinrun::cpu {

/// Divides the addends and the activation of a fused node between one of our own kernels and passes after it.
/// The kernel sees output 0 as rows, along the axis that is last in memory.
class Finishing {
 public:
  /// `bias`, unless it is negative, is an input known to be one row.
  Finishing(const PrepareContext& c, Layout layout, int64_t columns, int bias, const std::vector<int>& addends);

  /// For a result with no addends, which need not be output 0.
  Finishing(int bias, const std::optional<simd::UnaryFunction>& activation) : bias_(bias) {
    set_activation(activation);
  }

  /// For `Prepared::shares_input`, if the kernel reads each element of the addend only before it writes that element.
  int overwritable_input() const { return overwritable_; }
  simd::Finish in_kernel(const RunContext& r) const;
  /// One that `in_kernel` cannot express, which the kernel applies while its results are still cached.
  const std::optional<simd::UnaryFunction>& activation() const { return activation_; }
  void after_kernel(const RunContext& r) const { epilogue_(r); }

 private:
  void set_activation(const std::optional<simd::UnaryFunction>& activation);

  int bias_, addend_ = -1, overwritable_ = -1;
  simd::Finish finish_;
  std::optional<simd::UnaryFunction> activation_;
  Epilogue epilogue_;
};

}  // namespace twinrun::cpu
