#include "eigen_baselines.h"

#include <Eigen/Core>

namespace twinrun::eigen {
namespace {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using In = Eigen::Map<const Matrix>;
using Out = Eigen::Map<Matrix>;
using ArrayIn = Eigen::Map<const Eigen::ArrayXf>;
using ArrayOut = Eigen::Map<Eigen::ArrayXf>;

}  // namespace

std::string description() { return std::string(EIGEN_VERSION_STRING ", ") + Eigen::SimdInstructionSetsInUse(); }

void with_zeros(int64_t rows, int64_t columns, void (*use)(const float*)) {
  const Matrix zeros = Matrix::Zero(rows, columns);
  use(zeros.data());
}

void add(const float* a, const float* b, float* y, int64_t count) {
  ArrayOut(y, count) = ArrayIn(a, count) + ArrayIn(b, count);
}

void matmul(const float* a, const float* b, float* y, int64_t batch, int64_t m, int64_t n, int64_t k) {
  for (int64_t i = 0; i < batch; ++i)
    Out(y + i * m * n, m, n).noalias() = In(a + i * m * k, m, k) * In(b + i * k * n, k, n);
}

void dense_relu(const float* x, const float* w, const float* bias, float* y, int64_t m, int64_t n, int64_t k) {
  matmul(x, w, y, 1, m, n, k);
  for (int64_t i = 0; i < m; ++i) {
    ArrayOut row(y + i * n, n);
    row = (row + ArrayIn(bias, n)).max(0.0F);
  }
}

void softmax(const float* x, float* y, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) {
    const ArrayIn logits(x + i * columns, columns);
    ArrayOut row(y + i * columns, columns);
    row = (logits - logits.maxCoeff()).exp();
    row *= 1 / row.sum();
  }
}

void convolve(const Convolution& sizes, const float* x, const float* w, float* y) {
  const auto [images, size, channels, window, filters] = sizes;
  const int64_t side = size - window + 1, strip = window * channels;
  Matrix windows(side * side, window * strip);
  for (int64_t image = 0; image < images; ++image) {
    for (int64_t top = 0; top < side; ++top) {
      for (int64_t row = 0; row < window; ++row) {
        const float* first = x + (image * size + top + row) * size * channels;
        windows.block(top * side, row * strip, side, strip) =
            Eigen::Map<const Matrix, 0, Eigen::OuterStride<>>(first, side, strip, Eigen::OuterStride<>(channels));
      }
    }
    matmul(windows.data(), w, y + image * side * side * filters, 1, side * side, filters, window * strip);
  }
}

}  // namespace twinrun::eigen
