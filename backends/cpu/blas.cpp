#include "backends/cpu/blas.h"

#include <cblas.h>

#include <algorithm>
#include <limits>

#include "runtime/core/shape.h"
#include "runtime/core/text.h"
#include "runtime/core/threads.h"
#include "twinrun/error.h"

namespace twinrun::cpu {
namespace {

/// Pieces are multiples of this many rows or columns, so that OpenBLAS's register tiles stay whole.
constexpr int64_t kTile = 16;
/// Multiply-adds in the time of one simple operation on an element.
constexpr int64_t kProductsPerOperation = 8;

// The threads are ours, not OpenBLAS's: its thread count is global, whereas each session has its own.
template <class T, class Routine>
void multiply_in_pieces(Routine routine, const Gemm& g, const T* a, const T* b, T* c) {
  const auto stride = [](int64_t given, int64_t dense) { return std::max<int64_t>({given, dense, 1}); };
  const int64_t lda = stride(g.a_stride, g.a_transposed ? g.m : g.k),
                ldb = stride(g.b_stride, g.b_transposed ? g.k : g.n), ldc = stride(g.c_stride, g.n);
  if (std::max({g.m, g.n, g.k, lda, ldb, ldc}) > std::numeric_limits<blasint>::max()) {
    throw ModelError(message("a product of {} x {} x {} is too large for OpenBLAS", g.m, g.n, g.k));
  }
  const bool by_rows = g.m >= g.n;
  const int64_t length = by_rows ? g.m : g.n;
  parallel_for(ceil_div(length, kTile), kTile * std::min(g.m, g.n) * g.k / kProductsPerOperation,
               [&](int64_t begin, int64_t end) {
                 const int64_t first = begin * kTile, count = std::min(end * kTile, length) - first;
                 const int64_t row = by_rows ? first : 0, column = by_rows ? 0 : first;
                 routine(CblasRowMajor, g.a_transposed ? CblasTrans : CblasNoTrans,
                         g.b_transposed ? CblasTrans : CblasNoTrans, by_rows ? count : g.m, by_rows ? g.n : count, g.k,
                         g.alpha, a + row * (g.a_transposed ? 1 : lda), lda, b + column * (g.b_transposed ? ldb : 1),
                         ldb, g.beta, c + row * ldc + column, ldc);
               });
}

}  // namespace

void multiply(const Gemm& gemm, const float* a, const float* b, float* c) {
  multiply_in_pieces(cblas_sgemm, gemm, a, b, c);
}

void multiply(const Gemm& gemm, const double* a, const double* b, double* c) {
  multiply_in_pieces(cblas_dgemm, gemm, a, b, c);
}

std::string blas_description() {
  return message("{}, {} kernels", split(OPENBLAS_VERSION, ' ').back(), openblas_get_corename());
}

}  // namespace twinrun::cpu
