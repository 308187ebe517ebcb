// A float32 GEMM whose operands both come with each run, and are read where they lie.
#pragma once

#include <vector>

#include "backends/cpu/gemm/driver.h"

namespace twinrun::cpu {

class UnpackedGemm {
 public:
  /// Of `a` and `b` it takes only the strides. No size is 0. Unless `is_reproducible`, one or two rows may be summed
  /// in another order than more would be.
  UnpackedGemm(int64_t m, int64_t n, int64_t k, const simd::MatrixView& a, const simd::MatrixView& b,
               bool is_reproducible);

  /// The epilogue has only `alpha`, `beta` and an addend.
  void operator()(const float* a, const float* b, const Epilogue& epilogue) const;

 private:
  class Source;

  int64_t m_, a_stride_;
  simd::MatrixView b_;
  bool takes_dots_;
  const MicroKernel* kernel_;
  PanelLayout panels_;
  int64_t k_block_;
  /// For an A that lies column by column.
  std::vector<int64_t> taps_;
};

}  // namespace twinrun::cpu
