// A few rows of float32 by a panel of 16-bit floats, with the bits that the float32 micro-kernel would give. `b_stride`
// counts elements.
#include <optional>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/half_rows.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/few_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

template <DType Type>
void run_half_rows(const GemmBlock& p) {
  const StreamedMatrix<Type> b{reinterpret_cast<const uint16_t*>(p.b), p.b_stride, 2 * kStreamedAhead};
  with_count<kTileVectors>(p.b_stride / kLanes, [&]<int Vectors>() HWY_ATTR {
    for (int64_t top = 0; top < p.m; top += kFewRows) {
      with_count<kFewRows>(p.m - top, [&]<int Rows>() HWY_ATTR {
        const float* a[Rows];
        for (int i = 0; i < Rows; ++i) a[i] = reinterpret_cast<const float*>(p.a.row(top + i));
        Vector sums[Rows][Vectors];
        multiply_few_rows(a, b, p.k, Whole{0}, sums);
        // Any initial terms are the accumulators themselves.
        for_each_in_tile(sums, p.accumulators + top * p.accumulator_stride, p.accumulator_stride,
                         Whole{(Vectors - 1) * kLanes}, [&](Vector sum, Word* row, Whole part) HWY_ATTR {
                           store_words(p.initial != nullptr ? hn::Add(sum, load_words<float>(row + part.at)) : sum,
                                       row + part.at);
                         });
      });
    }
  });
}

std::optional<MicroKernel> describe_half_rows(DType dtype) {
  if (dtype == DType::f16 && !kConvertsFloat16) return std::nullopt;
  return MicroKernel{.a_type = DType::f32,
                     .b_type = dtype,
                     .accumulator_type = DType::f32,
                     .tile_rows = kTileRows,
                     .panel_width = kTileVectors * kLanes,
                     .lanes = kLanes,
                     .run = dtype == DType::f16 ? run_half_rows<DType::f16> : run_half_rows<DType::bf16>};
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(describe_half_rows);

std::optional<MicroKernel> offer_f16_rows() { return HWY_DYNAMIC_DISPATCH(describe_half_rows)(DType::f16); }

std::optional<MicroKernel> offer_bf16_rows() { return HWY_DYNAMIC_DISPATCH(describe_half_rows)(DType::bf16); }

}  // namespace twinrun::cpu::simd
#endif
