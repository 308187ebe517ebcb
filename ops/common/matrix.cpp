#include "ops/common/matrix.h"

#include <numeric>

#include "runtime/core/shape.h"
#include "runtime/core/threads.h"
#include "runtime/core/watch.h"

namespace twinrun {
namespace {

/// A strip of b this wide and deep stays in the cache while every row of a passes over it.
constexpr int64_t kStripColumns = 256;
constexpr int64_t kStripDepth = 128;
constexpr int64_t kRowsBetweenChecks = 64;

template <class T>
void multiply_add_in_strips(const T* a, const T* b, T* c, MatrixSizes s) {
  const int64_t strips = ceil_div(s.n, kStripColumns);
  parallel_for(strips * s.m, std::min(s.n, kStripColumns) * s.k, [&](int64_t begin, int64_t end) {
    for (int64_t strip = begin / s.m; strip * s.m < end; ++strip) {
      const int64_t first = strip * kStripColumns, width = std::min(kStripColumns, s.n - first);
      for (int64_t top = 0; top < s.k; top += kStripDepth) {
        for (int64_t i = std::max<int64_t>(begin - strip * s.m, 0); i < std::min(end - strip * s.m, s.m); ++i) {
          if (i % kRowsBetweenChecks == 0) check_limits();
          T* __restrict sums = c + i * s.n + first;
          for (int64_t p = top; p < std::min(top + kStripDepth, s.k); ++p) {
            const T factor = a[i * s.k + p];
            const T* __restrict row = b + p * s.n + first;
            for (int64_t j = 0; j < width; ++j) sums[j] += factor * row[j];
          }
        }
      }
    }
  });
}

template <class T>
std::vector<T> stacked_matmuls(const std::vector<T>& a, const Shape& a_shape, const std::vector<T>& b,
                               const Shape& b_shape) {
  const MatMulLayout layout = matmul_layout(a_shape, b_shape);
  const int64_t each = checked_multiply(layout.sizes.m, layout.sizes.n);
  std::vector<T> result = working_space<T>(layout.a_offsets.size(), each);
  for (size_t i = 0; i < layout.a_offsets.size(); ++i) {
    multiply_add(a.data() + layout.a_offsets[i], b.data() + layout.b_offsets[i], result.data() + i * each,
                 layout.sizes);
  }
  return result;
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - std::min<int64_t>(2, std::ssize(shape))}; }

}  // namespace

void multiply_add(const double* a, const double* b, double* c, MatrixSizes sizes) {
  multiply_add_in_strips(a, b, c, sizes);
}

void multiply_add(const int64_t* a, const int64_t* b, int64_t* c, MatrixSizes sizes) {
  multiply_add_in_strips(reinterpret_cast<const uint64_t*>(a), reinterpret_cast<const uint64_t*>(b),
                         reinterpret_cast<uint64_t*>(c), sizes);
}

MatMulLayout matmul_layout(const Shape& a, const Shape& b) {
  const MatrixSizes sizes{a.size() > 1 ? a[a.size() - 2] : 1, b.size() > 1 ? b.back() : 1, a.back()};
  const Shape a_batch = batch_of(a), b_batch = batch_of(b);
  MatMulLayout layout{sizes, a_batch.size() > b_batch.size() ? a_batch : b_batch};
  const Shape& shorter = a_batch.size() > b_batch.size() ? b_batch : a_batch;
  std::transform(shorter.rbegin(), shorter.rend(), layout.batch.rbegin(), layout.batch.rbegin(),
                 [](int64_t own, int64_t other) { return own == 1 ? other : own; });
  if (element_count(layout.batch) == 0) return layout;
  const Shape a_strides = broadcast_strides(a_batch, layout.batch),
              b_strides = broadcast_strides(b_batch, layout.batch);
  Shape index(layout.batch.size(), 0);
  do {
    const auto position = [&](const Shape& strides) {
      return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
    };
    layout.a_offsets.push_back(position(a_strides) * sizes.m * sizes.k);
    layout.b_offsets.push_back(position(b_strides) * sizes.k * sizes.n);
  } while (next_index(index, layout.batch));
  return layout;
}

std::vector<double> matmul(const std::vector<double>& a, const Shape& a_shape, const std::vector<double>& b,
                           const Shape& b_shape) {
  return stacked_matmuls(a, a_shape, b, b_shape);
}

std::vector<int64_t> matmul(const std::vector<int64_t>& a, const Shape& a_shape, const std::vector<int64_t>& b,
                            const Shape& b_shape) {
  return stacked_matmuls(a, a_shape, b, b_shape);
}

}  // namespace twinrun
