#include "backends/cpu/simd/gemm.h"

#include <algorithm>

#include "backends/cpu/simd/rows.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = hn::MaxLanes(kFloats);
/// A tile of the result fills three quarters of the vector registers: AVX-512 has 32 of them, and the others 16.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kPanelWidth = kTileVectors * kLanes;
/// A panel of b is this deep, and stays in the cache while a block of this many rows of a passes over it.
constexpr int64_t kPanelDepth = 256;
constexpr int64_t kBlockRows = 80 * kTileRows;

/// `g` is cut down to one tile, and the rows of its b can be read in whole vectors.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const GemmCall& g) {
  Vector sums[Rows][Vectors];
  HWY_UNROLL(8)
  for (int i = 0; i < Rows; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j) sums[i][j] = splat(0);
  }
  const float *a = g.a.data, *b = g.b.data;
  const int64_t a_rows = g.a.row_stride, a_step = g.a.column_stride, b_step = g.b.row_stride;
  for (int64_t left = g.k; left > 0; --left, a += a_step, b += b_step) {
    Vector row[Vectors];
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j) row[j] = hn::LoadU(kFloats, b + j * kLanes);
    HWY_UNROLL(8)
    for (int i = 0; i < Rows; ++i) {
      const Vector factor = splat(a[i * a_rows]);
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
    }
  }
  const float alpha = g.alpha, beta = g.beta;
  const auto last = static_cast<size_t>(g.n - (Vectors - 1) * kLanes);
  float* c = g.c;
  const int64_t c_stride = g.c_stride;
  HWY_UNROLL(8)
  for (int i = 0; i < Rows; ++i, c += c_stride) {
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j) {
      const auto finish = [&](auto part) HWY_ATTR {
        const Vector product = hn::Mul(sums[i][j], splat(alpha));
        part.store(beta == 0 ? product : hn::MulAdd(part.load(c), splat(beta), product), c);
      };
      if (j + 1 < Vectors || last == kLanes) {
        finish(Whole{j * kLanes});
      } else {
        finish(Tail{j * kLanes, last});
      }
    }
  }
}

template <int Rows = kTileRows, int Vectors = kTileVectors>
HWY_INLINE void multiply_any_tile(const GemmCall& g) {
  if constexpr (Vectors > 1 && Rows == kTileRows) {
    if (g.n <= (Vectors - 1) * kLanes) return multiply_any_tile<Rows, Vectors - 1>(g);
  }
  if constexpr (Rows > 1) {
    if (g.m < Rows) return multiply_any_tile<Rows - 1, Vectors>(g);
  }
  multiply_tile<Rows, Vectors>(g);
}

/// Spare columns are filled with ones, which raise no floating-point exception whatever they are multiplied by.
void pack_panel(const MatrixView& b, int64_t depth, int64_t width, float* panel) {
  if (b.column_stride == 1) {
    for (int64_t row = 0; row < depth; ++row) {
      for_each_vector(width, [&](auto part) HWY_ATTR {
        Whole{part.at}.store(part.load(b.data + row * b.row_stride), panel + row * kPanelWidth);
      });
    }
    return;
  }
  for (int64_t row = 0; row < depth && width % kLanes != 0; ++row)
    Whole{width / kLanes * kLanes}.store(splat(1), panel + row * kPanelWidth);
  transpose(b.data, b.column_stride, panel, kPanelWidth, width, depth);
}

MatrixView moved(const MatrixView& m, int64_t row, int64_t column) {
  return {m.data + row * m.row_stride + column * m.column_stride, m.row_stride, m.column_stride};
}

/// The size of the fewest equal pieces of at most `most`.
int64_t even_piece(int64_t total, int64_t most) {
  const int64_t pieces = (total + most - 1) / most;
  return (total + pieces - 1) / pieces;
}

/// For rows of a and columns of b that are both dense, and too few on one side to pay for packing.
void multiply_by_dots(const GemmCall& g) {
  for (int64_t column = 0; column < g.n; ++column) {
    for (int64_t row = 0; row < g.m; ++row) {
      const float *a = moved(g.a, row, 0).data, *b = moved(g.b, 0, column).data;
      Vector sum = splat(0);
      for_each_vector(g.k, [&](auto part) HWY_ATTR { sum = hn::MulAdd(part.load(a, 0), part.load(b, 0), sum); });
      float& result = g.c[row * g.c_stride + column];
      result = g.alpha * hn::ReduceSum(kFloats, sum) + (g.beta == 0 ? 0 : g.beta * result);
    }
  }
}

void multiply_blocks(const GemmCall& g) {
  if (g.a.column_stride == 1 && g.b.row_stride == 1 && std::min(g.m, g.n) <= 2) return multiply_by_dots(g);
  HWY_ALIGN float panel[kPanelDepth * kPanelWidth];
  const int64_t depth_step = even_piece(g.k, kPanelDepth), row_step = even_piece(g.m, kBlockRows);
  for (int64_t top = 0; top < g.m; top += row_step) {
    const int64_t bottom = std::min(top + row_step, g.m);
    for (int64_t front = 0; front < g.k; front += depth_step) {
      GemmCall tile = g;
      tile.k = std::min(depth_step, g.k - front);
      tile.beta = front == 0 ? g.beta : 1;
      for (int64_t left = 0; left < g.n; left += kPanelWidth) {
        tile.n = std::min(kPanelWidth, g.n - left);
        tile.b = moved(g.b, front, left);
        const bool is_compact = tile.b.row_stride <= kPanelWidth;
        if (tile.b.column_stride != 1 || tile.n % kLanes != 0 || (bottom - top > kTileRows && !is_compact)) {
          pack_panel(tile.b, tile.k, tile.n, panel);
          tile.b = {panel, kPanelWidth, 1};
        }
        for (int64_t row = top; row < bottom; row += tile.m) {
          // The last two tiles share what is left, since a tile of one or two rows cannot hide the latency of its sums.
          tile.m = bottom - row < 2 * kTileRows ? even_piece(bottom - row, kTileRows) : kTileRows;
          tile.a = moved(g.a, row, front);
          tile.c = g.c + row * g.c_stride + left;
          multiply_any_tile(tile);
        }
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
