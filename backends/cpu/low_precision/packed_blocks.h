#pragma once

#include <optional>

#include "backends/cpu/gemm/packed_matrix.h"
#include "runtime/execution/backend.h"

namespace twinrun::cpu {

/// Constant weights in the form of MatMulNBits: a row of fields, of scales and of any zero points for each column.
struct StoredBlocks {
  const Tensor *fields, *scales, *zero_points;
  int64_t k, columns, block_size;
  int bits;
};

/// Such weights as panels in a BlockFormat, in as few bytes as hold them exactly.
class PackedBlocks {
 public:
  explicit PackedBlocks(const StoredBlocks& stored);
  /// A table of embeddings that also scores the words is packed once for both.
  static std::shared_ptr<const PackedBlocks> shared_by(const KernelRequest& request, const StoredBlocks& stored);

  const PackedMatrix& panels() const { return *packed_; }
  const Word* block(const Panel& panel, int64_t index) const;
  /// Writes `k` weights.
  void dequantize_column(int64_t column, float* weights) const;

  int64_t k, columns;
  BlockFormat format;
  int64_t blocks;

 private:
  float zero_point(const Tensor& stored, int64_t column, int64_t block) const;
  void choose_types(const StoredBlocks& stored);
  void fill(const StoredBlocks& stored, const Panel& panel, std::byte* packed) const;

  std::optional<PackedMatrix> packed_;
};

}  // namespace twinrun::cpu
