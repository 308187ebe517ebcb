#include "backends/cpu/simd/panel.h"

#include <algorithm>

#include "backends/cpu/simd/fetcher.h"
#include "backends/cpu/simd/rows.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/panel.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX2
  // Left to itself, GCC moves the sums among the 16 registers, and spills some.
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

template <int Rows, int Vectors, class Last>
HWY_INLINE void finish_tile(const PanelProduct& p, int64_t top, Vector (&sums)[Rows][Vectors], Last last) {
  float* c = p.c + top * p.c_stride;
  const Finish& f = p.finish;
  const auto add = [](Vector& y, const float* row, auto part) HWY_ATTR { y = hn::Add(y, part.load(row)); };
  if (p.alpha != 1) change_sums(sums, [alpha = p.alpha](Vector y) HWY_ATTR { return hn::Mul(y, splat(alpha)); });
  if (p.beta != 0) {
    for_each_sum(sums, c, p.c_stride, last, [beta = p.beta](Vector& y, const float* row, auto part) HWY_ATTR {
      y = hn::MulAdd(part.load(row), splat(beta), y);
    });
  }
  if (f.bias != nullptr) for_each_sum(sums, f.bias, 0, last, add);
  if (f.addend != nullptr) for_each_sum(sums, f.addend + top * f.addend_stride, f.addend_stride, last, add);
  clamp_sums(sums, f.low, f.high);
  for_each_sum(sums, c, p.c_stride, last, [](Vector y, float* row, auto part) HWY_ATTR { part.store(y, row); });
}

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const PanelProduct& p, int64_t top, int64_t count, Fetcher& fetcher) {
  for (; count > 0; --count, top += Rows) {
    const float* a[Rows];
    HWY_UNROLL(8)
    for (int i = 0; i < Rows; ++i)
      a[i] = p.a.data + (p.a.starts != nullptr ? p.a.starts[top + i] : (top + i) * p.a.stride);
    Vector sums[Rows][Vectors];
    HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
      HWY_UNROLL(8) for (int j = 0; j < Vectors; ++j) sums[i][j] = splat(0);
    }
    constexpr Whole kLast{(Vectors - 1) * kLanes};
    if (p.is_result_cold) {
      const auto fetch = [](Vector, const float* row, Whole part) HWY_ATTR { __builtin_prefetch(row + part.at, 0, 2); };
      for_each_sum(sums, p.c + top * p.c_stride, p.c_stride, kLast, fetch);
      if (p.finish.addend != nullptr && p.finish.addend != p.c)
        for_each_sum(sums, p.finish.addend + top * p.finish.addend_stride, p.finish.addend_stride, kLast, fetch);
    }

    const float* b = p.b;
    const int64_t b_stride = p.b_stride, panel_stride = p.panel_stride;
    const auto step = [&](int64_t tap) TWINRUN_INLINED {
      Vector row[Vectors];
      HWY_UNROLL(8)
      for (int j = 0; j < Vectors; ++j)
        row[j] = hn::LoadU(kFloats, b + j / kTileVectors * panel_stride + j % kTileVectors * kLanes);
      HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
        const Vector factor = splat(a[i][tap]);
        HWY_UNROLL(8) for (int j = 0; j < Vectors; ++j) add_product(sums[i][j], factor, row[j]);
      }
      b += b_stride;
    };
    const int64_t *tap = p.a.taps != nullptr ? p.a.taps : kConsecutive.data(), *end = tap + p.depth;
    const Fetcher::Share share = fetcher.next_share();
    const float* upcoming = share.groups > 0 ? share.start : b;
    // One loop for all groups, since the compiler would give a second one other registers for the sums.
    const float* const last_upcoming = upcoming + share.groups * share.stride;
    for (const int64_t* last = tap + p.depth / kGroup * kGroup; tap != last; tap += kGroup) {
      __builtin_prefetch(upcoming, 0, 2);
      if (HWY_UNLIKELY(share.lines > 1)) {
        HWY_UNROLL(1)
        for (int64_t line = 1; line < share.lines; ++line) __builtin_prefetch(upcoming + line * kLine, 0, 2);
      }
      upcoming = std::min(upcoming + share.stride, last_upcoming);
      HWY_UNROLL(4) for (int k = 0; k < kGroup; ++k) step(tap[k]);
    }
    HWY_UNROLL(1) for (; tap != end; ++tap) step(*tap);
    if (p.columns == Vectors * kLanes) {
      finish_tile(p, top, sums, kLast);
    } else {
      finish_tile(p, top, sums, Tail{kLast.at, static_cast<size_t>(p.columns - kLast.at)});
    }
  }
}

template <int Vectors, int Rows = kTileRows>
HWY_INLINE void multiply_tiles_of(int64_t rows, const PanelProduct& p, int64_t top, int64_t count, Fetcher& fetcher) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tiles_of<Vectors, Rows - 1>(rows, p, top, count, fetcher);
  }
  multiply_tiles<Rows, Vectors>(p, top, count, fetcher);
}

template <int Vectors = kTileVectors>
HWY_INLINE void multiply_in_tiles(const PanelProduct& p) {
  if constexpr (Vectors > 1) {
    if (p.columns <= (Vectors - 1) * kLanes) return multiply_in_tiles<Vectors - 1>(p);
  }
  // The tiles are as even as can be, since one of few rows cannot hide the latency of its sums.
  const int64_t tiles = (p.rows + kTileRows - 1) / kTileRows, least = p.rows / tiles, taller = p.rows % tiles;
  Fetcher fetcher(p.upcoming, tiles, p.depth / kGroup);
  if (taller > 0) multiply_tiles_of<Vectors>(least + 1, p, 0, taller, fetcher);
  multiply_tiles_of<Vectors>(least, p, taller * (least + 1), tiles - taller, fetcher);
}

constexpr int vectors_at_once(int64_t rows) { return std::max(kTileVectors, rows == 1 ? 8 : rows == 2 ? 4 : 0); }

void multiply_by_panel(const PanelProduct& p) {
  if (p.columns <= kTileVectors * kLanes) return multiply_in_tiles(p);
  Fetcher none({}, 1, 0);
  (p.rows == 1 ? multiply_tiles<1, vectors_at_once(1)> : multiply_tiles<2, vectors_at_once(2)>)(p, 0, 1, none);
}

/// Spare columns are filled with ones.
void copy_to_panel(const MatrixView& b, int64_t depth, int64_t columns, float* panel, int64_t stride) {
  if (b.column_stride == 1) {
    for (int64_t row = 0; row < depth; ++row) {
      for_each_vector(columns, [&](auto part) HWY_ATTR {
        Whole{part.at}.store(part.load(b.data + row * b.row_stride), panel + row * stride);
      });
    }
    return;
  }
  for (int64_t row = 0; row < depth && columns % kLanes != 0; ++row)
    Whole{columns / kLanes * kLanes}.store(splat(1), panel + row * stride);
  transpose(b.data, b.column_stride, panel, stride, columns, depth);
}

int64_t count_lanes() { return kLanes; }
int64_t count_columns(int64_t rows) { return vectors_at_once(rows) * kLanes; }

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(multiply_by_panel);
HWY_EXPORT(copy_to_panel);
HWY_EXPORT(count_lanes);
HWY_EXPORT(count_columns);

int64_t lanes() { return HWY_DYNAMIC_DISPATCH(count_lanes)(); }
int64_t panel_width() { return columns_at_once(kTileRows); }
int64_t columns_at_once(int64_t rows) { return HWY_DYNAMIC_DISPATCH(count_columns)(rows); }

void pack_panel(const MatrixView& b, int64_t depth, int64_t columns, float* panel, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(copy_to_panel)(b, depth, columns, panel, stride);
}

void multiply_panel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_by_panel)(product); }

/// The two bits of MXCSR that flush results and operands. Its exception flags are left as the work has set them.
constexpr unsigned kFlushBits = 0x8040;

DenormalsFlushed::DenormalsFlushed() : previous_(__builtin_ia32_stmxcsr()) {
  __builtin_ia32_ldmxcsr(previous_ | kFlushBits);
}

DenormalsFlushed::~DenormalsFlushed() {
  __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~kFlushBits) | (previous_ & kFlushBits));
}

}  // namespace twinrun::cpu::simd
#endif
