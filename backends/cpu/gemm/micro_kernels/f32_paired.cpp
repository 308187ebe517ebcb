// Float32 by Winograd's inner product, for a processor whose adders work beside its multipliers. It takes dense rows,
// one K block at a time, as paired_lines.h describes them.
#include "backends/cpu/gemm/paired_lines.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/f32_paired.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// The tile leaves registers for two rows of B, two elements of A and their two sums.
constexpr int kPairedRows = kIsAvx512 ? 7 : 4, kPanelVectors = kIsAvx512 ? 3 : 2;
/// The other vectors are multiplied term by term. With two in three paired, adders and multipliers have equal work.
constexpr int paired_vectors(int vectors) { return (vectors + 1) / 2; }

const float* as_floats(const Word* words) { return reinterpret_cast<const float*>(words); }

template <int Rows, int Vectors>
HWY_INLINE void add_pair(Vector (&tile)[Rows][Vectors], const float* const* a, int64_t k, const float* b) {
  constexpr int kPaired = paired_vectors(Vectors);
  Vector even[Vectors], odd[Vectors];
  HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
    even[j] = in_register(Whole{j * kLanes}.load(b));
    odd[j] = in_register(Whole{(Vectors + j) * kLanes}.load(b));
  }
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
    const Vector first = in_register(splat(a[i][k])), second = in_register(splat(a[i][k + 1]));
    HWY_UNROLL(4) for (int j = kPaired; j < Vectors; ++j) multiply_add_in_place(tile[i][j], first, even[j]);
    HWY_UNROLL(4) for (int j = 0; j < kPaired; ++j) {
      const Vector left = in_register(hn::Add(first, odd[j])), right = in_register(hn::Add(second, even[j]));
      multiply_add_in_place(tile[i][j], left, right);
    }
    HWY_UNROLL(4) for (int j = kPaired; j < Vectors; ++j) multiply_add_in_place(tile[i][j], second, odd[j]);
  }
}

/// With the weights as the model has them, so that a row of any range gets the products of the usual kernel.
template <int Rows, int Vectors>
HWY_INLINE void add_term(Vector (&tile)[Rows][Vectors], const float* const* a, int64_t k, const float* b,
                         const float* factors) {
  Vector weights[Vectors];
  HWY_UNROLL(4)
  for (int j = 0; j < Vectors; ++j) weights[j] = hn::Mul(Whole{j * kLanes}.load(b), Whole{j * kLanes}.load(factors));
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
    const Vector x = splat(a[i][k]);
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) multiply_add_in_place(tile[i][j], x, weights[j]);
  }
}

template <int Rows, int Vectors>
HWY_INLINE void undo_pairing(Vector (&tile)[Rows][Vectors], const float* const* a, int64_t terms,
                             const float* trailer) {
  HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
    const Vector products = Whole{(kOwnProducts * Vectors + j) * kLanes}.load(trailer),
                 factors = Whole{(kScaleFactor * Vectors + j) * kLanes}.load(trailer);
    HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
      Vector& sum = tile[i][j];
      if (j < paired_vectors(Vectors)) sum = hn::Sub(hn::Sub(sum, splat(a[i][terms + kOwnProducts])), products);
      // A line of zeros has a factor of 0, and gives +0.
      sum = hn::MulAdd(sum, hn::Mul(splat(a[i][terms + kScaleFactor]), factors), splat(0));
    }
  }
}

struct PairedStore : TileKernel<float, float, float> {
  static constexpr Fusion kFusion = Fusion::floats;
};

template <int Vectors>
HWY_NOINLINE void store_apart(const GemmBlock& p, std::span<const int16_t> rows, const float* sums) {
  for (const int16_t row : rows) {
    Vector tile[1][Vectors];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j, sums += kLanes) tile[0][j] = Whole{0}.load(sums);
    store_tile<PairedStore>(p, row, tile);
  }
}

/// Multiplies the rows with these numbers. Only scaled ones can be paired.
template <bool Pairs, int Rows, int Vectors>
HWY_NOINLINE void multiply_rows(const GemmBlock& p, const int16_t* rows, Prefetcher& prefetcher) {
  constexpr int64_t kStride = Vectors * kLanes;
  prefetch_output(p, rows[0], Rows);
  const float* a[Rows];
  Vector tile[Rows][Vectors];
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
    a[i] = as_floats(p.a.data + rows[i] * p.a.stride);
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) tile[i][j] = splat(0);
  }
  const int64_t terms = p.k - kTrailerWords;
  const float *b = as_floats(p.b), *const trailer = b + terms * kStride;
  PrefetchWalk walk(prefetcher.next_share(), p.b);
  HWY_UNROLL(1) for (int64_t k = 0; k < terms; k += kStepsInGroup, b += kStepsInGroup * kStride) {
    walk.step();
    HWY_UNROLL(4) for (int step = 0; step < kStepsInGroup; step += Pairs ? 2 : 1) {
      if constexpr (Pairs) {
        add_pair(tile, a, k + step, b + step * kStride);
      } else {
        add_term(tile, a, k + step, b + step * kStride, trailer + kScaleFactor * kStride);
      }
    }
  }
  if constexpr (Pairs) {
    undo_pairing(tile, a, terms, trailer);
    if (rows[Rows - 1] - rows[0] == Rows - 1) return store_tile<PairedStore>(p, rows[0], tile);
  } else {
    // The factor of a row that is not scaled is -1.
    HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
      const Vector factor = hn::Abs(splat(a[i][terms + kScaleFactor]));
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) tile[i][j] = hn::Mul(tile[i][j], factor);
    }
  }
  HWY_ALIGN float sums[Rows * kStride];
  for_each_in_tile(tile, &sums[0], kStride, Whole{kStride - kLanes},
                   [](Vector sum, float* row, Whole part) HWY_ATTR { part.store(sum, row); });
  store_apart<Vectors>(p, {rows, Rows}, sums);
}

template <bool Pairs, int Vectors, int Rows = kPairedRows>
HWY_INLINE void multiply_rows_of(int64_t count, const GemmBlock& p, const int16_t* rows, Prefetcher& prefetcher) {
  if constexpr (Rows > 1) {
    if (count < Rows) return multiply_rows_of<Pairs, Vectors, Rows - 1>(count, p, rows, prefetcher);
  }
  multiply_rows<Pairs, Rows, Vectors>(p, rows, prefetcher);
}

int64_t tiles_for(int64_t rows) { return (rows + kPairedRows - 1) / kPairedRows; }

template <bool Pairs, int Vectors>
HWY_INLINE void multiply_evenly(const GemmBlock& p, const int16_t* rows, int64_t count, Prefetcher& prefetcher) {
  const int64_t tiles = tiles_for(count), shorter = tiles * kPairedRows - count;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t height = shorter <= tiles ? kPairedRows - (tile < shorter ? 1 : 0) : (count + tile) / tiles;
    multiply_rows_of<Pairs, Vectors>(height, p, rows, prefetcher);
    rows += height;
  }
}

template <int Vectors = kPanelVectors>
void run_paired(const GemmBlock& p) {
  if constexpr (Vectors > 1) {
    if (p.n <= (Vectors - 1) * kLanes) return run_paired<Vectors - 1>(p);
  }
  std::array<int16_t, kBlockRows> scaled, others;
  int64_t count = 0;
  const float* factor = as_floats(p.a.data) + p.k - kTrailerWords + kScaleFactor;
  const bool may_pair = !std::isnan(as_floats(p.b)[(p.k - kTrailerWords + kOwnProducts) * Vectors * kLanes]);
  for (int16_t row = 0; row < p.m; ++row, factor += p.a.stride)
    (may_pair && *factor >= 0 ? scaled[count++] : others[row - count]) = row;
  Prefetcher prefetcher(p.prefetch, tiles_for(count) + tiles_for(p.m - count), p.k / kStepsInGroup);
  multiply_evenly<true, Vectors>(p, scaled.data(), count, prefetcher);
  multiply_evenly<false, Vectors>(p, others.data(), p.m - count, prefetcher);
}

MicroKernel describe_float32_paired() {
  return {.a_type = DType::f32,
          .b_type = DType::f32,
          .accumulator_type = DType::f32,
          .tile_rows = kPairedRows,
          .panel_width = kPanelVectors * kLanes,
          .lanes = kLanes,
          .run = run_paired<>,
          .most_k = kMostPairedTerms + kTrailerWords,
          .fuses = fuses_in_tiles<Fusion::floats>,
          .gemv_widths = {kPanelVectors * kLanes, kPanelVectors * kLanes}};
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(describe_float32_paired);

std::optional<MicroKernel> offer_float32_paired() { return HWY_DYNAMIC_DISPATCH(describe_float32_paired)(); }

}  // namespace twinrun::cpu::simd
#endif
