// MatMul, Gemm and FusedMatMul in one form: result = alpha × a × b + the addends.
#pragma once

#include <vector>

#include "backends/cpu/gemm/matrix_stack.h"
#include "runtime/execution/backend.h"

namespace twinrun::cpu {

struct MatMulSettings {
  explicit MatMulSettings(const NodeView& node);

  /// Empty where there is no transpose.
  Shape perm_a, perm_b, perm_result;
  double alpha = 1;
  /// Scales the first addend.
  double beta = 1;
  std::vector<int> addends;
};

/// All three have one rank. Where an operand is broadcast, its size is 1 and its stride 0.
struct MatMulStacks {
  MatMulStacks(const PrepareContext& c, const MatMulSettings& settings, Layout b_layout);

  MatrixStack a, b, result;
};

enum class GemmLibrary : uint8_t { own, openblas };
/// For operands that are read as they lie.
Kernel make_unpacked_matmul(const KernelRequest& request, GemmLibrary library);

}  // namespace twinrun::cpu
