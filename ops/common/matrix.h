// The interpreter's matmul.
#pragma once

#include <cstdint>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

struct MatrixSizes {
  int64_t m, n, k;
};

/// c[m, n] += a[m, k] × b[k, n], all dense and row-major. Each sum runs over k in order. Integers wrap.
void multiply_add(const double* a, const double* b, double* c, MatrixSizes sizes);
void multiply_add(const int64_t* a, const int64_t* b, int64_t* c, MatrixSizes sizes);

/// How NumPy's matmul pairs up its operands, of which either may be a vector or a stack of matrices.
struct MatMulLayout {
  MatrixSizes sizes;
  Shape batch;
  /// For each matrix of the result, the position of the first element of its operands.
  std::vector<int64_t> a_offsets, b_offsets;
};
MatMulLayout matmul_layout(const Shape& a, const Shape& b);

/// NumPy's matmul, for operands whose shapes have been checked.
std::vector<double> matmul(const std::vector<double>& a, const Shape& a_shape, const std::vector<double>& b,
                           const Shape& b_shape);
std::vector<int64_t> matmul(const std::vector<int64_t>& a, const Shape& a_shape, const std::vector<int64_t>& b,
                            const Shape& b_shape);

}  // namespace twinrun
