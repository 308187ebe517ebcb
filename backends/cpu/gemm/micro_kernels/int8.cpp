#include "backends/cpu/gemm/micro_kernels/int8.h"

#include "backends/cpu/machine.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/int8.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/tile_loop-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

using Int8Kernel = TileKernel<uint8_t, int8_t, int32_t>;
using Ints = VectorOf<int32_t>;

struct Vnni : Int8Kernel {
  static constexpr Fusion kFusion = Fusion::any_result;
  static HWY_INLINE void multiply_add(Ints& sum, VectorOf<uint8_t> a, VectorOf<int8_t> b) { add_int8_dots(sum, a, b); }
};

/// Widens the even bytes and then the odd ones to 16 bits, in which nothing saturates.
struct Widening : Int8Kernel {
  static constexpr int kPasses = 2;

  template <class Short, int Pass, class Bytes>
  static HWY_INLINE VectorOf<int16_t> widened(Bytes bytes) {
    return bits_as<int16_t>(
        hn::ShiftRight<8>(Pass == 1 ? bits_as<Short>(bytes) : hn::ShiftLeft<8>(bits_as<Short>(bytes))));
  }
  template <int Pass>
  static HWY_INLINE void multiply_add(Ints& sum, VectorOf<uint8_t> a, VectorOf<int8_t> b) {
    sum = hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, widened<uint16_t, Pass>(a), widened<int16_t, Pass>(b)));
  }
};

/// Twice as fast, but right only where no two neighbours in B can saturate 16 bits: see low_precision/excess_weights.h.
struct Saturating : Int8Kernel {
  /// It needs two more registers, for the pairs and for the ones that add them up.
  static constexpr int rows_for(int vectors) { return kTileVectors == 2 && vectors == 2 ? 4 : kTileRows; }

  static HWY_INLINE void multiply_add(Ints& sum, VectorOf<uint8_t> a, VectorOf<int8_t> b) {
    const hn::Repartition<int16_t, Floats> shorts;
    sum = hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, hn::SatWidenMulPairwiseAdd(shorts, a, b), hn::Set(shorts, 1)));
  }
};

std::optional<MicroKernel> describe_int8_vnni() {
  if constexpr (kMayHaveVnni) return describe_tile_kernel<Vnni>();
  return std::nullopt;
}

MicroKernel describe_int8_widening() { return describe_tile_kernel<Widening>(); }
MicroKernel describe_int8_saturating() { return describe_tile_kernel<Saturating>(); }

void subtract_row_totals(const GemmBlock& given, const int32_t* zero_points, const Word* totals) {
  const GemmBlock p = given;  // No store can change a copy.
  for (int64_t row = 0; row < p.m; ++row) {
    const Ints total = load_words<int32_t>(totals + row * kLanes);
    for (int64_t at = 0; at < p.n; at += kLanes) {
      store_words(hn::Sub(load_words<int32_t>(p.initial + at), hn::Mul(total, hn::LoadU(kInts, zero_points + at))),
                  p.accumulators + row * p.accumulator_stride + at);
    }
  }
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(subtract_row_totals);
HWY_EXPORT(describe_int8_vnni);
HWY_EXPORT(describe_int8_widening);
HWY_EXPORT(describe_int8_saturating);

std::optional<MicroKernel> offer_int8_vnni() {
  return has_vnni() ? HWY_DYNAMIC_DISPATCH(describe_int8_vnni)() : std::nullopt;
}

std::optional<MicroKernel> offer_int8_widening() { return HWY_DYNAMIC_DISPATCH(describe_int8_widening)(); }

std::optional<MicroKernel> offer_int8_saturating() { return HWY_DYNAMIC_DISPATCH(describe_int8_saturating)(); }

void start_from_row_totals(const GemmBlock& block, const int32_t* zero_points, const Word* totals) {
  HWY_DYNAMIC_DISPATCH(subtract_row_totals)(block, zero_points, totals);
}

}  // namespace twinrun::cpu::simd
#endif
