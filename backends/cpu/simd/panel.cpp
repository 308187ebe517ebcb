#include "backends/cpu/simd/panel.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/simd/rows.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/panel.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// A tile of the result fills three quarters of the vector registers: AVX-512 has 32 of them, and the others 16.
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kLine = 16;
/// Fetching ahead is spread over groups of this many steps along the depth.
constexpr int64_t kGroup = 4;

constexpr auto kConsecutive = [] {
  std::array<int64_t, kMostPanelDepth> taps{};
  std::iota(taps.begin(), taps.end(), 0);
  return taps;
}();

/// Walks over upcoming memory, a few cache lines at a time.
class Fetcher {
 public:
  Fetcher(const Upcoming& upcoming, int64_t groups)
      : next_(upcoming.start),
        run_(upcoming.start),
        length_(upcoming.length),
        stride_(upcoming.stride),
        lines_left_((upcoming.length + kLine - 1) / kLine * upcoming.runs),
        lines_per_group_(lines_left_ > 0 && groups > 0 ? (lines_left_ + groups - 1) / groups : 0) {}

  bool is_done() const { return lines_left_ <= 0; }

  HWY_INLINE void fetch_group() {
    lines_left_ -= lines_per_group_;
    HWY_UNROLL(1) for (int64_t left = lines_per_group_; left > 0; --left) {
      __builtin_prefetch(next_, 0, 2);
      next_ += kLine;
      if (HWY_UNLIKELY(next_ - run_ >= length_)) next_ = run_ += stride_;
    }
  }

 private:
  const float *next_, *run_;
  int64_t length_, stride_, lines_left_, lines_per_group_;
};

/// For a tile whose last vector is not whole.
HWY_NOINLINE void finish_ragged_tile(const PanelProduct& p, int64_t top, int64_t rows, const float* sums) {
  const Vector alpha = splat(p.alpha), beta = splat(p.beta);
  for (int64_t i = 0; i < rows; ++i, sums += kMostPanelWidth) {
    float* c = p.c + (top + i) * p.c_stride;
    const Finish finish = p.finish.from(top + i, 0);
    for_each_vector(p.columns, [&](auto part) HWY_ATTR {
      Vector y = hn::Mul(Whole{part.at}.load(sums), alpha);
      if (p.beta != 0) y = hn::MulAdd(part.load(c), beta, y);
      part.store(finished(y, finish, part), c);
    });
  }
}

template <int Rows, int Vectors, class Body>
HWY_INLINE void for_each_sum(Vector (&sums)[Rows][Vectors], const Body& body) {
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) body(sums[i][j], i, Whole{j * kLanes});
  }
}

template <int Rows, int Vectors>
HWY_INLINE void finish_tile(const PanelProduct& p, int64_t top, Vector (&sums)[Rows][Vectors]) {
  if (p.columns != Vectors * kLanes) {
    HWY_ALIGN float spilled[Rows * kMostPanelWidth];
    for_each_sum(sums, [&](Vector y, int i, Whole part) HWY_ATTR { part.store(y, spilled + i * kMostPanelWidth); });
    return finish_ragged_tile(p, top, Rows, spilled);
  }
  const int64_t c_stride = p.c_stride;
  float* c = p.c + top * c_stride;
  const auto add = [&](const float* rows, int64_t stride, float factor) HWY_ATTR {
    for_each_sum(sums, [&](Vector& y, int i, Whole part)
                           HWY_ATTR { y = hn::MulAdd(part.load(rows + i * stride), splat(factor), y); });
  };
  const Finish& f = p.finish;
  if (p.alpha != 1) for_each_sum(sums, [&](Vector& y, int, Whole) HWY_ATTR { y = hn::Mul(y, splat(p.alpha)); });
  if (p.beta != 0) add(c, c_stride, p.beta);
  if (f.bias != nullptr) add(f.bias, 0, 1);
  if (f.addend != nullptr) add(f.addend + top * f.addend_stride, f.addend_stride, 1);
  if (f.low != -INFINITY) for_each_sum(sums, [&](Vector& y, int, Whole) HWY_ATTR { y = at_least(y, splat(f.low)); });
  if (f.high != INFINITY) for_each_sum(sums, [&](Vector& y, int, Whole) HWY_ATTR { y = at_most(y, splat(f.high)); });
  for_each_sum(sums, [&](Vector y, int i, Whole part) HWY_ATTR { part.store(y, c + i * c_stride); });
}

template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const PanelProduct& p, int64_t top, int64_t count, Fetcher& fetcher) {
  for (; count > 0; --count, top += Rows) {
    const float* a[Rows];
    HWY_UNROLL(8)
    for (int i = 0; i < Rows; ++i)
      a[i] = p.a.data + (p.a.starts != nullptr ? p.a.starts[top + i] : (top + i) * p.a.stride);
    Vector sums[Rows][Vectors];
    for_each_sum(sums, [](Vector& y, int, Whole) HWY_ATTR { y = splat(0); });
    if (p.finish.addend != nullptr && p.finish.addend_stride != 0) {
      const float* addend = p.finish.addend + top * p.finish.addend_stride;
      for_each_sum(sums, [&](Vector, int i, Whole part)
                             HWY_ATTR { __builtin_prefetch(addend + i * p.finish.addend_stride + part.at); });
    }

    const float* b = p.b;
    const int64_t b_stride = p.b_stride;
    const auto step = [&](int64_t tap) HWY_ATTR __attribute__((always_inline)) {
      Vector row[Vectors];
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) row[j] = hn::LoadU(kFloats, b + j * kLanes);
      HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
        const Vector factor = splat(a[i][tap]);
        HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
      }
      b += b_stride;
    };
    const int64_t *tap = p.a.taps != nullptr ? p.a.taps : kConsecutive.data(), *end = tap + p.depth;
    if (!fetcher.is_done()) {
      Fetcher own = fetcher;  // A copy stays in registers.
      for (; end - tap >= kGroup && !own.is_done(); tap += kGroup) {
        own.fetch_group();
        HWY_UNROLL(4) for (int k = 0; k < kGroup; ++k) step(tap[k]);
      }
      fetcher = own;
    }
    HWY_UNROLL(2) for (; tap != end; ++tap) step(*tap);
    finish_tile(p, top, sums);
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
  Fetcher fetcher(p.upcoming, p.depth / kGroup * tiles);
  if (taller > 0) multiply_tiles_of<Vectors>(least + 1, p, 0, taller, fetcher);
  multiply_tiles_of<Vectors>(least, p, taller * (least + 1), tiles - taller, fetcher);
}

void multiply_by_panel(const PanelProduct& p) { multiply_in_tiles(p); }

/// Spare columns are filled with ones, which raise no floating-point exception whatever they are multiplied by.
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
int64_t count_panel_columns() { return kTileVectors * kLanes; }

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(multiply_by_panel);
HWY_EXPORT(copy_to_panel);
HWY_EXPORT(count_lanes);
HWY_EXPORT(count_panel_columns);

int64_t lanes() { return HWY_DYNAMIC_DISPATCH(count_lanes)(); }
int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(count_panel_columns)(); }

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
