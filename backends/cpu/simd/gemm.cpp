#include "backends/cpu/simd/gemm.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// A panel of b is this deep, and stays in the cache while a block of this many rows of a passes over it.
constexpr int64_t kPanelDepth = 256;
constexpr int64_t kBlockRows = 80 * kTileRows;

/// The size of the fewest equal pieces of at most `most`.
int64_t even_piece(int64_t total, int64_t most) {
  const int64_t pieces = (total + most - 1) / most;
  return (total + pieces - 1) / pieces;
}

/// For rows of a and columns of b that are both dense, and too few on one side to pay for packing.
/// Several columns go at once, to hide the latency of their sums. Returns the first that is left.
template <int Columns>
int64_t multiply_by_dots(const GemmCall& g, int64_t column) {
  // The processor does not foresee short columns that lie far apart, as one head's keys do.
  constexpr int64_t kFetchedFloats = 1024;
  const int64_t ahead = g.k < kFetchedFloats ? kFetchedFloats / g.k * g.b.column_stride : kFetchedFloats;
  for (; column + Columns <= g.n; column += Columns) {
    for (int64_t row = 0; row < g.m; ++row) {
      const float *a = g.a.from(row, 0).data, *b = g.b.from(0, column).data;
      Vector sums[Columns];
      HWY_UNROLL(4) for (Vector& sum : sums) sum = splat(0);
      for_each_vector(g.k, [&, stride = g.b.column_stride](auto part) TWINRUN_INLINED {
        HWY_UNROLL(4)
        for (int j = 0; j < Columns; ++j) {
          __builtin_prefetch(b + j * stride + part.at + ahead);
          sums[j] = hn::MulAdd(part.load(a, 0), part.load(b + j * stride, 0), sums[j]);
        }
      });
      float* c = g.c + row * g.c_stride + column;
      HWY_UNROLL(4)
      for (int j = 0; j < Columns; ++j)
        c[j] = g.alpha * hn::ReduceSum(kFloats, sums[j]) + (g.beta == 0 ? 0 : g.beta * c[j]);
    }
  }
  return column;
}

/// The part of b that follows the one at (front, left).
Upcoming next_panel(const GemmCall& g, int64_t front, int64_t depth, int64_t left, int64_t width) {
  const bool wraps = left + width >= g.n;
  front += wraps ? depth : 0;
  if (front >= g.k || g.k * g.n < kCachedFloats) return {};
  const float* start = g.b.from(front, wraps ? 0 : left + width).data;
  if (g.b.column_stride == 1) return {start, width + kLanes, depth, g.b.row_stride};
  return g.b.column_stride == depth ? Upcoming{start, width * depth} : Upcoming{start, depth, width, g.b.column_stride};
}

void multiply_blocks(const GemmCall& g) {
  if (g.a.column_stride == 1 && g.b.row_stride == 1 && std::min(g.m, g.n) <= 2)
    return void(multiply_by_dots<1>(g, multiply_by_dots<4>(g, 0)));
  HWY_ALIGN float panel[kPanelDepth * kMostPanelWidth];
  const int64_t width = panel_width(), depth_step = even_piece(g.k, kPanelDepth),
                row_step = even_piece(g.m, kBlockRows);
  int64_t taps[kPanelDepth];
  const bool is_by_columns = g.a.column_stride != 1;
  for (int64_t k = 0; is_by_columns && k < depth_step; ++k) taps[k] = k * g.a.column_stride;
  for (int64_t top = 0; top < g.m; top += row_step) {
    for (int64_t front = 0; front < g.k; front += depth_step) {
      const int64_t rows = std::min(row_step, g.m - top), depth = std::min(depth_step, g.k - front);
      const Rows a{g.a.from(top, front).data, g.a.row_stride, nullptr, is_by_columns ? taps : nullptr};
      for (int64_t left = 0; left < g.n; left += width) {
        const int64_t columns = std::min(width, g.n - left);
        MatrixView b = g.b.from(front, left);
        if (b.column_stride != 1 || columns % kLanes != 0 || (rows > kTileRows && b.row_stride > width)) {
          pack_panel(b, depth, columns, panel, width);
          b = {panel, width, 1};
        }
        multiply_panel({rows,
                        columns,
                        depth,
                        a,
                        b.data,
                        b.row_stride,
                        g.c + top * g.c_stride + left,
                        g.c_stride,
                        g.alpha,
                        front == 0 ? g.beta : 1,
                        {},
                        next_panel(g, front, depth, left, width),
                        /*is_result_cold=*/g.m * g.n >= kCachedFloats});
      }
    }
  }
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(multiply_blocks);

void gemm(const GemmCall& call) { HWY_DYNAMIC_DISPATCH(multiply_blocks)(call); }

}  // namespace twinrun::cpu::simd
#endif
