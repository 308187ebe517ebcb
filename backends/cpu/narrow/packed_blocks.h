#pragma once

#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/simd/blocks.h"
#include "runtime/execution/backend.h"

#include <memory>

namespace twinrun::cpu {

/// The constant weights of a BlockMatMul, as panels of signed fields.
class PackedBlocks {
 public:
  explicit PackedBlocks(const KernelRequest& request);

  const std::vector<Panel>& panels() const { return packed_->panels; }
  simd::BlockPanel operator[](const Panel& panel) const {
    return {packed_->data() + panel.offset, panel.stride, block_size, bits_, has_zero_points_};
  }

  int64_t depth, columns, block_size, blocks;
  bool has_zero_points() const { return has_zero_points_; }

 private:
  std::vector<float> signed_zero_points(const Tensor* stored) const;
  void fill(const KernelRequest& request, std::span<const float> zero_points, const Panel& panel, float* packed) const;

  int bits_;
  bool has_zero_points_;
  std::unique_ptr<const PackedMatrix> packed_;
};

}  // namespace twinrun::cpu
