#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/elementwise/elementwise_simd.h"
#include "backends/cpu/layout/strided_loop.h"
#include "runtime/execution/kernel.h"

namespace twinrun::cpu {

/// The additions and the activation of a fused node that its main routine cannot do itself, as passes over output 0.
class TrailingPasses {
 public:
  /// The input is plain, or in the output's layout if it has the output's rank.
  void add_input(const PrepareContext& c, int input, Layout output_layout);
  void set_activation(const std::optional<simd::UnaryFunction>& activation) { activation_ = activation; }
  bool has_additions() const { return !additions_.empty(); }

  void operator()(const RunContext& r) const;

 private:
  std::vector<std::pair<int, StridedLoop>> additions_;
  std::optional<simd::UnaryFunction> activation_;
};

}  // namespace twinrun::cpu
