#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/f32.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

struct Float32 : TileKernel<float, float, float> {
  static constexpr Fusion kFusion = Fusion::floats;
  static constexpr bool kTakesAnyPanel = true;
  /// One vector needs eight rows to hide the latency of its accumulators.
  static constexpr int rows_for(int vectors) { return vectors == 1 ? 8 : kTileRows; }
  static HWY_INLINE void multiply_add(Vector& sum, Vector a, Vector b) { multiply_add_in_place(sum, a, b); }
};

MicroKernel describe_float32() { return describe_tile_kernel<Float32>(); }

/// Several columns go at once, to hide the latency of their accumulators. Returns the first that is left.
template <int Columns>
int64_t multiply_by_dots(const GemmBlock& p, int64_t column) {
  // The processor does not foresee short columns that lie far apart, as one head's keys do.
  constexpr int64_t kPrefetched = 1024;
  const int64_t stride = p.panel_stride, ahead = p.k < kPrefetched ? kPrefetched / p.k * stride : kPrefetched;
  const Epilogue::Stages stages = p.epilogue->stages();
  const float alpha = p.epilogue->alpha, beta = p.epilogue->beta;
  const TypedRows<void> result = p.epilogue->result;
  for (; column + Columns <= p.n; column += Columns) {
    for (int64_t row = 0; row < p.m; ++row) {
      const auto *a = reinterpret_cast<const float*>(p.a.data + row * p.a.stride),
                 *b = reinterpret_cast<const float*>(p.b + column * stride);
      Vector sums[Columns];
      HWY_UNROLL(4) for (Vector& sum : sums) sum = splat(0);
      for_each_vector(p.k, [&](auto part) TWINRUN_INLINED {
        HWY_UNROLL(4) for (int j = 0; j < Columns; ++j) {
          __builtin_prefetch(b + j * stride + part.at + ahead);
          sums[j] = hn::MulAdd(part.load(a, 0), part.load(b + j * stride, 0), sums[j]);
        }
      });
      const hn::FixedTag<float, Columns> d;
      auto y = hn::Mul(sums_of_lanes(sums), hn::Set(d, alpha));
      if (stages.addend != nullptr) y = hn::MulAdd(hn::LoadU(d, stages.from(row, column).addend), hn::Set(d, beta), y);
      hn::StoreU(y, d, result.row<float>(row) + column);
    }
  }
  return column;
}

void run_dots(const GemmBlock& p) { multiply_by_dots<1>(p, multiply_by_dots<4>(p, 0)); }

/// For a B that lies column by column, `panel_stride` apart, and too few rows or columns to pay for packing it. The
/// rows of A are dense, and the epilogue has only `alpha`, `beta` and an addend.
MicroKernel describe_float32_dots() {
  return {.a_type = DType::f32,
          .b_type = DType::f32,
          .accumulator_type = DType::f32,
          .tile_rows = kTileRows,
          // No panel is copied, so a wide one only spares the driver calls.
          .panel_width = 4 * kMostPanelWidth,
          .lanes = 4,
          .run = run_dots,
          .most_k = INT64_MAX,
          .fuses = fuses_in_tiles<Fusion::floats>};
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(describe_float32);
HWY_EXPORT(describe_float32_dots);

std::optional<MicroKernel> offer_float32() { return HWY_DYNAMIC_DISPATCH(describe_float32)(); }

std::optional<MicroKernel> offer_float32_dots() { return HWY_DYNAMIC_DISPATCH(describe_float32_dots)(); }

}  // namespace twinrun::cpu::simd
#endif
