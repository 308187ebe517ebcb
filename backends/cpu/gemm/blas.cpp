#include "backends/cpu/gemm/blas.h"

#include <cblas.h>

#include <algorithm>
#include <limits>

#include "ops/common/blas_buffers.h"
#include "runtime/core/shape.h"
#include "runtime/core/text.h"
#include "runtime/core/threads.h"
#include "twinrun/error.h"

namespace twinrun::cpu {
namespace {

/// Pieces are multiples of this many rows or columns, so that register tiles stay whole.
constexpr int64_t kTile = 16;

template <class T, class Routine>
void call_blas(Routine routine, const BlasGemm& g, const T* a, const T* b, T* c) {
  if (std::max({g.m, g.n, g.k, g.a_stride, g.b_stride, g.c_stride}) > std::numeric_limits<blasint>::max()) {
    throw ModelError(message("a GEMM of {} x {} x {} is too large for OpenBLAS", g.m, g.n, g.k));
  }
  const BlasBufferClaim buffer;
  routine(CblasRowMajor, g.a_transposed ? CblasTrans : CblasNoTrans, g.b_transposed ? CblasTrans : CblasNoTrans, g.m,
          g.n, g.k, g.alpha, a, g.a_stride, b, g.b_stride, g.beta, c, g.c_stride);
}

void multiply_piece(const BlasGemm& g, const double* a, const double* b, double* c) {
  call_blas(cblas_dgemm, g, a, b, c);
}

void multiply_piece(const BlasGemm& g, const float* a, const float* b, float* c) { call_blas(cblas_sgemm, g, a, b, c); }

// The threads are ours, not OpenBLAS's: its thread count is global, whereas each session has its own.
template <class T>
void multiply_in_pieces(BlasGemm g, const T* a, const T* b, T* c) {
  const auto settle = [](int64_t& stride, int64_t dense) { stride = std::max<int64_t>({stride, dense, 1}); };
  settle(g.a_stride, g.a_transposed ? g.m : g.k);
  settle(g.b_stride, g.b_transposed ? g.k : g.n);
  settle(g.c_stride, g.n);
  const bool by_rows = g.m >= g.n;
  const int64_t length = by_rows ? g.m : g.n;
  // With few rows the time goes into reading b, which counts as much as a row does.
  const int64_t work = kTile * g.k * (1 + std::min(g.m, g.n) / kMultiplyAddsPerOperation);
  parallel_for(ceil_div(length, kTile), work, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kTile, row = by_rows ? first : 0, column = by_rows ? 0 : first;
    BlasGemm piece = g;
    (by_rows ? piece.m : piece.n) = std::min(end * kTile, length) - first;
    multiply_piece(piece, a + row * (g.a_transposed ? 1 : g.a_stride), b + column * (g.b_transposed ? g.b_stride : 1),
                   c + row * g.c_stride + column);
  });
}

}  // namespace

void multiply(const BlasGemm& gemm, const float* a, const float* b, float* c) { multiply_in_pieces(gemm, a, b, c); }

void multiply(const BlasGemm& gemm, const double* a, const double* b, double* c) { multiply_in_pieces(gemm, a, b, c); }

std::string blas_description() {
  return message("{}, {} kernels", split(OPENBLAS_VERSION, ' ').back(), openblas_get_corename());
}

}  // namespace twinrun::cpu
