// The loop of a micro-kernel that broadcasts a word of A against vectors of B. A TileKernel supplies the
// multiplication.
#if defined(TWINRUN_GEMM_TILE_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_GEMM_TILE_LOOP_INL_H
#undef TWINRUN_GEMM_TILE_LOOP_INL_H
#else
#define TWINRUN_GEMM_TILE_LOOP_INL_H
#endif

#include <numeric>

#include "backends/cpu/gemm/epilogue-inl.h"
#include "backends/cpu/gemm/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

enum class Fusion : uint8_t {
  none,
  floats,      ///< Epilogues that give float32.
  any_result,  ///< Only for whole vectors. That pays where the multiplications are fast, and doubles the code.
};

/// The base of a kernel for these types of elements, with the defaults. A kernel adds
///   static void multiply_add(VectorOf<Accumulator>& sum, VectorOf<A> a, VectorOf<B> b)
/// which adds, to each lane of `sum`, the dot product of the words that `a` and `b` have in that lane.
template <class AElement, class BElement, class AccumulatorElement>
struct TileKernel {
  using A = AElement;
  using B = BElement;
  using Accumulator = AccumulatorElement;

  /// Fewer leave registers for the kernel's own use.
  static constexpr int rows_for(int /*vectors*/) { return kTileRows; }
  /// With more than one, `multiply_add` is a template on the pass, and each pass goes over the whole tile.
  static constexpr int kPasses = 1;
  static constexpr Fusion kFusion = Fusion::none;
  /// Whether it takes any `b_stride`, and `MicroKernel::gemv_widths`.
  static constexpr bool kTakesAnyPanel = false;
};

constexpr auto kConsecutiveTaps = [] {
  std::array<int64_t, kMostK> taps{};
  std::iota(taps.begin(), taps.end(), 0);
  return taps;
}();

template <class Void>
HWY_INLINE void prefetch_rows(const TypedRows<Void>& matrix, int64_t top, int rows, int64_t columns) {
  const int64_t bytes = matrix.element_bytes(), stride = matrix.stride * bytes;
  const std::byte* first = static_cast<const std::byte*>(matrix.data) + top * stride;
  for (int64_t at = 0; at < columns * bytes; at += kLineWords * sizeof(Word)) {
    HWY_UNROLL(8) for (int i = 0; i < rows; ++i) __builtin_prefetch(first + i * stride + at, 0, 2);
  }
}

HWY_INLINE void prefetch_output(const GemmBlock& p, int64_t top, int rows) {
  if (p.prefetched_output == nullptr) return;
  const Epilogue& e = *p.prefetched_output;
  prefetch_rows(e.result, top, rows, p.n);
  if (e.addend.data != nullptr && e.addend.data != e.result.data) prefetch_rows(e.addend, top, rows, p.n);
}

/// One word of each row by one row of B.
template <class Kernel, int Pass = 0, class V, int Rows, int Vectors>
HWY_INLINE void multiply_step(V (&tile)[Rows][Vectors], const Word* const* a, int64_t tap, const Word* b,
                              int64_t panel_stride) {
  VectorOf<typename Kernel::B> row[Vectors];
  HWY_UNROLL(8)
  for (int j = 0; j < Vectors; ++j)
    row[j] = load_words<typename Kernel::B>(b + j / kTileVectors * panel_stride + j % kTileVectors * kLanes);
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
    const auto factor = splat_word<typename Kernel::A>(a[i] + tap);
    HWY_UNROLL(8) for (int j = 0; j < Vectors; ++j) {
      if constexpr (Vectors == 1 && std::is_same_v<typename Kernel::A, float>) {
        multiply_add_in_place(tile[i][j], *reinterpret_cast<const float*>(a[i] + tap), row[j]);
      } else if constexpr (Kernel::kPasses == 1) {
        Kernel::multiply_add(tile[i][j], factor, row[j]);
      } else {
        Kernel::template multiply_add<Pass>(tile[i][j], factor, row[j]);
      }
    }
  }
  if constexpr (Pass + 1 < Kernel::kPasses) multiply_step<Kernel, Pass + 1>(tile, a, tap, b, panel_stride);
}

template <class Kernel, class V, int Rows, int Vectors>
HWY_INLINE void store_tile(const GemmBlock& p, int64_t top, V (&tile)[Rows][Vectors]) {
  constexpr Whole kLast{(Vectors - 1) * kLanes};
  if (p.initial != nullptr) {
    for_each_in_tile(tile, p.initial + top * p.initial_stride, p.initial_stride, kLast,
                     [](V& sum, const Word* row, Whole part)
                         HWY_ATTR { sum = hn::Add(sum, load_words<typename Kernel::Accumulator>(row + part.at)); });
  }
  if constexpr (Kernel::kFusion == Fusion::floats) {
    if (p.epilogue != nullptr && p.n < Vectors * kLanes)
      return apply_to_tile<false>(*p.epilogue, top, tile, Tail{kLast.at, static_cast<size_t>(p.n - kLast.at)});
  }
  if constexpr (Kernel::kFusion != Fusion::none) {
    if (p.epilogue != nullptr)
      return apply_to_tile<Kernel::kFusion == Fusion::any_result>(*p.epilogue, top, tile, kLast);
  }
  for_each_in_tile(tile, p.accumulators + top * p.accumulator_stride, p.accumulator_stride, kLast,
                   [](V sum, Word* row, Whole part) HWY_ATTR { store_words(sum, row + part.at); });
}

template <class Kernel, int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const GemmBlock& p, int64_t top, int64_t count, Prefetcher& prefetcher) {
  using Accumulator = typename Kernel::Accumulator;
  for (; count > 0; --count, top += Rows) {
    prefetch_output(p, top, Rows);
    const Word* a[Rows];
    VectorOf<Accumulator> tile[Rows][Vectors];
    HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
      a[i] = p.a.row(top + i);
      HWY_UNROLL(8) for (int j = 0; j < Vectors; ++j) tile[i][j] = bits_as<Accumulator>(splat(0));
    }

    const Word* b = p.b;
    const int64_t b_stride = Kernel::kTakesAnyPanel ? p.b_stride : Vectors * kLanes, panel_stride = p.panel_stride;
    const int64_t *tap = p.a.taps != nullptr ? p.a.taps : kConsecutiveTaps.data(), *end = tap + p.k;
    const Prefetcher::Share share = prefetcher.next_share();
    PrefetchWalk walk(share, b);
    // Where A misses L1, as in an unpacked GEMM, a plain loop is faster for the steps that have nothing to prefetch.
    // A GEMV of several panels streams faster in the unrolled one. Other kernels keep to one loop, since the compiler
    // would give a second one other registers for the accumulators.
    const int64_t groups = Kernel::kTakesAnyPanel && Vectors <= kTileVectors ? share.groups : p.k / kStepsInGroup;
    for (const int64_t* last = tap + groups * kStepsInGroup; tap != last; tap += kStepsInGroup) {
      walk.step();
      if constexpr (Kernel::kTakesAnyPanel) {
        HWY_UNROLL(4)
        for (int k = 0; k < kStepsInGroup; ++k, b += b_stride) multiply_step<Kernel>(tile, a, tap[k], b, panel_stride);
      } else {
        HWY_UNROLL(2)
        for (int k = 0; k < kStepsInGroup; ++k, b += b_stride) multiply_step<Kernel>(tile, a, tap[k], b, panel_stride);
      }
    }
    if constexpr (Kernel::kTakesAnyPanel) {
      HWY_UNROLL(2) for (; tap != end; ++tap, b += b_stride) multiply_step<Kernel>(tile, a, *tap, b, panel_stride);
    } else {
      HWY_UNROLL(1) for (; tap != end; ++tap, b += b_stride) multiply_step<Kernel>(tile, a, *tap, b, panel_stride);
    }
    store_tile<Kernel>(p, top, tile);
  }
}

template <class Kernel, int Vectors, int Rows = Kernel::rows_for(Vectors)>
HWY_INLINE void multiply_tiles_of(int64_t rows, const GemmBlock& p, int64_t top, int64_t count,
                                  Prefetcher& prefetcher) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tiles_of<Kernel, Vectors, Rows - 1>(rows, p, top, count, prefetcher);
  }
  multiply_tiles<Kernel, Rows, Vectors>(p, top, count, prefetcher);
}

template <class Kernel, int Vectors = kTileVectors>
HWY_INLINE void multiply_in_tiles(const GemmBlock& p) {
  if constexpr (Vectors > 1) {
    if (p.n <= (Vectors - 1) * kLanes) return multiply_in_tiles<Kernel, Vectors - 1>(p);
  }
  // The tiles are as even as can be, since one of few rows cannot hide the latency of its accumulators.
  constexpr int kRows = Kernel::rows_for(Vectors);
  const int64_t tiles = (p.m + kRows - 1) / kRows, least = p.m / tiles, taller = p.m % tiles;
  Prefetcher prefetcher(p.prefetch, tiles, p.k / kStepsInGroup);
  if (taller > 0) multiply_tiles_of<Kernel, Vectors>(least + 1, p, 0, taller, prefetcher);
  multiply_tiles_of<Kernel, Vectors>(least, p, taller * (least + 1), tiles - taller, prefetcher);
}

/// A panel of four vectors has accumulators enough, and one stream from memory is faster than two.
constexpr int gemv_vectors(int rows) { return kTileVectors >= 4 ? kTileVectors : 8 / rows; }

template <class Kernel>
void run_tiles(const GemmBlock& p) {
  if constexpr (Kernel::kTakesAnyPanel) {
    if (p.n > kTileVectors * kLanes) {
      Prefetcher none({}, 1, 0);
      return (p.m == 1 ? multiply_tiles<Kernel, 1, gemv_vectors(1)>
                       : multiply_tiles<Kernel, 2, gemv_vectors(2)>)(p, 0, 1, none);
    }
  }
  multiply_in_tiles<Kernel>(p);
}

template <Fusion Kind>
bool fuses_in_tiles(const Epilogue& e, int64_t n) {
  if (Kind == Fusion::floats) return e.result.dtype == DType::f32;
  return n % kLanes == 0 && e.result.dtype != DType::i32 && e.exact.scale == nullptr;
}

template <class Lane>
constexpr DType kTypeOfLane = std::is_same_v<Lane, hwy::bfloat16_t> ? DType::bf16 : dtype_of<Lane>;

template <class Kernel>
MicroKernel describe_tile_kernel() {
  MicroKernel kernel{.a_type = kTypeOfLane<typename Kernel::A>,
                     .b_type = kTypeOfLane<typename Kernel::B>,
                     .accumulator_type = dtype_of<typename Kernel::Accumulator>,
                     .tile_rows = Kernel::rows_for(kTileVectors),
                     .panel_width = kTileVectors * kLanes,
                     .lanes = kLanes,
                     .run = run_tiles<Kernel>};
  if (Kernel::kFusion != Fusion::none) kernel.fuses = fuses_in_tiles<Kernel::kFusion>;
  if (Kernel::kTakesAnyPanel) kernel.gemv_widths = {gemv_vectors(1) * kLanes, gemv_vectors(2) * kLanes};
  return kernel;
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
