// GEMM on OpenBLAS.
#pragma once

#include <cstdint>
#include <string>

namespace twinrun::cpu {

/// c[m, n] = alpha × a[m, k] × b[k, n] + beta × c, in row-major storage. With a beta of 0, c is not read.
struct BlasGemm {
  int64_t m = 0, n = 0, k = 0;
  /// A transposed operand is stored column by column.
  bool a_transposed = false, b_transposed = false;
  /// The distances between stored rows; 0 for a dense matrix.
  int64_t a_stride = 0, b_stride = 0, c_stride = 0;
  double alpha = 1, beta = 0;
};

/// Splits the work across threads where that pays, unless it is called from parallel work.
void multiply(const BlasGemm& gemm, const float* a, const float* b, float* c);
void multiply(const BlasGemm& gemm, const double* a, const double* b, double* c);

/// OpenBLAS's version, and the processor whose kernels it has picked.
std::string blas_description();

}  // namespace twinrun::cpu
