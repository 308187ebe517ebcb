// A float32 matmul or convolution on the int16 micro-kernels. Weights are a matrix, or the filters of one group.
#pragma once

#include <mutex>
#include <vector>

#include "backends/cpu/gemm/row_slabs.h"

namespace twinrun::cpu {

/// Whether int16 holds the range of each column or filter, and those are not too long.
bool fits_int16(const Tensor& weights);

class Int16Gemm {
 public:
  /// The weights must fit.
  explicit Int16Gemm(const Tensor& weights);

  int64_t k() const { return k_; }
  int64_t columns() const { return packed_.columns; }

  RowSlabs slabs_for(int64_t m) const { return {m, packed_.rows}; }

  /// A row that int16 cannot hold is multiplied in float32.
  void multiply(const GemmRows& a, int64_t m, const RowSlabs& slabs, const Epilogue& epilogue,
                std::byte* scratch) const;

 private:
  /// Gives the results of these rows, one after another.
  std::vector<float> multiply_in_float32(const GemmRows& a, std::span<const int64_t> rows, Epilogue epilogue) const;

  const MicroKernel& kernel_;
  Tensor weights_;
  int64_t k_;
  PackedMatrix packed_;
  /// For each column. The second stands in for a bias.
  std::vector<float> steps_, zeros_;
  /// For each term: see `simd::scale_to_int16`.
  std::vector<float> shares_;
  /// Most layers never need these.
  mutable std::once_flag has_floats_;
  mutable std::optional<PackedMatrix> floats_;
};

}  // namespace twinrun::cpu
