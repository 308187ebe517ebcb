// MatMul, Gemm and FusedMatMul in one form: result = alpha × a × b + the addends.
#pragma once

#include <vector>

#include "backends/cpu/matrix_stack.h"
#include "runtime/execution/kernel.h"

namespace twinrun::cpu {

struct ProductSettings {
  explicit ProductSettings(const NodeView& node);

  /// Empty where there is no transpose.
  Shape perm_a, perm_b, perm_result;
  double alpha = 1;
  /// Scales the first addend.
  double beta = 1;
  std::vector<int> addends;
};

/// All three have one rank. Where an operand is broadcast, its size is 1 and its stride 0.
struct ProductStacks {
  ProductStacks(const PrepareContext& c, const ProductSettings& settings);

  MatrixStack a, b, result;
};

/// For operands that are read as they lie; see `Gemm::on_highway`.
Prepared prepare_unpacked_product(const PrepareContext& c, bool on_highway);

}  // namespace twinrun::cpu
