#pragma once

#include <optional>

#include "backends/cpu/gemm/packed_matrix.h"
#include "runtime/execution/backend.h"

namespace twinrun::cpu {

/// The constant weights of a BlockMatMul, as panels in a BlockFormat.
class PackedBlocks {
 public:
  explicit PackedBlocks(const KernelRequest& request);

  const PackedMatrix& panels() const { return *packed_; }

  int64_t k, columns;
  BlockFormat format;
  int64_t blocks;

 private:
  std::vector<float> signed_zero_points(const Tensor* stored) const;
  void fill(const KernelRequest& request, std::span<const float> zero_points, const Panel& panel, Word* packed) const;

  std::optional<PackedMatrix> packed_;
};

}  // namespace twinrun::cpu
