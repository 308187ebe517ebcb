// The same work in Eigen, on one thread. Every array is dense and row-major.
#pragma once

#include <cstdint>
#include <string>

namespace twinrun::eigen {

/// Eigen's version, and the vector instructions that it was compiled for.
std::string description();

/// Makes a matrix of zeros, shows it to `use`, and frees it.
void with_zeros(int64_t rows, int64_t columns, void (*use)(const float*));
void add(const float* a, const float* b, float* y, int64_t count);
/// y[batch, m, n] = a[batch, m, k] × b[batch, k, n].
void matmul(const float* a, const float* b, float* y, int64_t batch, int64_t m, int64_t n, int64_t k);
/// y[m, n] = relu(x[m, k] × w[k, n] + bias[n]).
void dense_relu(const float* x, const float* w, const float* bias, float* y, int64_t m, int64_t n, int64_t k);
/// Over each row.
void softmax(const float* x, float* y, int64_t rows, int64_t columns);

/// Square images and filters, with a stride of 1 and no padding.
struct Convolution {
  int64_t images, size, channels, window, filters;
};
/// x is NHWC and w is HWIO. Each image's windows are gathered into a matrix, for one GEMM.
void convolve(const Convolution& sizes, const float* x, const float* w, float* y);

}  // namespace twinrun::eigen
