// A word holds two bfloat16 numbers, and the accumulators are float32.
#include "backends/cpu/machine.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/bf16.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

using Bf16Kernel = TileKernel<hwy::bfloat16_t, hwy::bfloat16_t, float>;
using Pairs = VectorOf<hwy::bfloat16_t>;

struct NativeBf16 : Bf16Kernel {
  static constexpr Fusion kFusion = Fusion::any_result;
  static HWY_INLINE void multiply_add(Vector& sum, Pairs a, Pairs b) {
    add_bf16_dots(sum, bits_as<float>(a), bits_as<float>(b));
  }
};

/// Slower than float32. It adds in the native instruction's order, to show that one's error on any processor.
struct WideningBf16 : Bf16Kernel {
  static HWY_INLINE Vector even(Pairs pairs) { return bits_as<float>(hn::ShiftLeft<16>(bits_as<int32_t>(pairs))); }
  static HWY_INLINE Vector odd(Pairs pairs) {
    return bits_as<float>(hn::ShiftLeft<16>(hn::ShiftRight<16>(bits_as<int32_t>(pairs))));
  }
  static HWY_INLINE void multiply_add(Vector& sum, Pairs a, Pairs b) {
    sum = hn::MulAdd(even(a), even(b), hn::MulAdd(odd(a), odd(b), sum));
  }
};

std::optional<MicroKernel> describe_bf16_native() {
  if constexpr (kIsAvx512) return describe_tile_kernel<NativeBf16>();
  return std::nullopt;
}

MicroKernel describe_bf16_widening() { return describe_tile_kernel<WideningBf16>(); }

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(describe_bf16_native);
HWY_EXPORT(describe_bf16_widening);

std::optional<MicroKernel> offer_bf16_native() {
  return has_bf16() ? HWY_DYNAMIC_DISPATCH(describe_bf16_native)() : std::nullopt;
}

std::optional<MicroKernel> offer_bf16_widening() { return HWY_DYNAMIC_DISPATCH(describe_bf16_widening)(); }

}  // namespace twinrun::cpu::simd
#endif
