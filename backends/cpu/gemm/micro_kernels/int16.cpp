// A word holds two int16, and the accumulators are int32.
#include "backends/cpu/machine.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/int16.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

using Int16Kernel = TileKernel<int16_t, int16_t, int32_t>;

struct Int16Vnni : Int16Kernel {
  static constexpr Fusion kFusion = Fusion::any_result;
  static HWY_INLINE void multiply_add(VectorOf<int32_t>& sum, VectorOf<int16_t> a, VectorOf<int16_t> b) {
    add_int16_dots(sum, a, b);
  }
};

struct Int16Pairs : Int16Kernel {
  static HWY_INLINE void multiply_add(VectorOf<int32_t>& sum, VectorOf<int16_t> a, VectorOf<int16_t> b) {
    add_in_place(sum, hn::WidenMulPairwiseAdd(kInts, a, b));
  }
};

std::optional<MicroKernel> describe_int16_vnni() {
  if constexpr (kMayHaveVnni) return describe_tile_kernel<Int16Vnni>();
  return std::nullopt;
}

MicroKernel describe_int16_pairs() { return describe_tile_kernel<Int16Pairs>(); }

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(describe_int16_vnni);
HWY_EXPORT(describe_int16_pairs);

std::optional<MicroKernel> offer_int16_vnni() {
  return has_vnni() ? HWY_DYNAMIC_DISPATCH(describe_int16_vnni)() : std::nullopt;
}

std::optional<MicroKernel> offer_int16_pairs() { return HWY_DYNAMIC_DISPATCH(describe_int16_pairs)(); }

}  // namespace twinrun::cpu::simd
#endif
