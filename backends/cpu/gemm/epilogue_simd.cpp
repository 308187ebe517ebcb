#include "backends/cpu/gemm/epilogue_simd.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/epilogue_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// Does as many tiles of this many rows as fit, and returns the first row that is left.
template <class Accumulator, int Rows, int Vectors, class Last>
int64_t apply_to_rows(const Epilogue& e, const GemmBlock& block, int64_t top, Last last) {
  for (; top + Rows <= block.m; top += Rows) {
    VectorOf<Accumulator> tile[Rows][Vectors];
    for_each_in_tile(tile, block.accumulators + top * block.accumulator_stride, block.accumulator_stride,
                     Whole{last.at},
                     [](auto& y, const Word* row, Whole part) HWY_ATTR { y = load_words<Accumulator>(row + part.at); });
    apply_to_tile</*Converts=*/true>(e, top, tile, last);
  }
  return top;
}

template <class Accumulator, int Vectors = kTileVectors>
void apply_to_panel(const Epilogue& e, const GemmBlock& block) {
  constexpr int64_t kLast = (Vectors - 1) * kLanes;
  if constexpr (Vectors > 1) {
    if (block.n <= kLast) return apply_to_panel<Accumulator, Vectors - 1>(e, block);
  }
  const auto apply_with = [&](auto last) HWY_ATTR {
    apply_to_rows<Accumulator, 1, Vectors>(e, block, apply_to_rows<Accumulator, 4, Vectors>(e, block, 0, last), last);
  };
  if (block.n == Vectors * kLanes) return apply_with(Whole{kLast});
  apply_with(Tail{kLast, static_cast<size_t>(block.n - kLast)});
}

void requantize_exactly(const Epilogue& e, const GemmBlock& block) {
  const hn::Repartition<double, Floats> doubles;
  const hn::Rebind<float, decltype(doubles)> floats;
  const hn::Rebind<int32_t, decltype(doubles)> ints;
  const double lowest = (e.result.dtype == DType::i8 ? -128 : 0) - e.quantizer.zero;
  const auto low = hn::Set(doubles, lowest), high = hn::Set(doubles, lowest + 255),
             divisor = hn::Set(doubles, e.exact.divisor);
  const auto zero = hn::Set(kInts, e.quantizer.zero);
  const int64_t width = (block.n + kLanes - 1) / kLanes * kLanes;
  HWY_ALIGN float steps[kMostPanelWidth];
  for (int64_t row = 0; row < block.m; ++row) {
    const auto* accumulators = reinterpret_cast<const int32_t*>(block.accumulators + row * block.accumulator_stride);
    for (int64_t at = 0; at < width; at += kLanes / 2) {
      const auto sum =
          hn::Add(hn::PromoteTo(doubles, hn::LoadU(ints, accumulators + at)), hn::LoadU(doubles, e.exact.bias + at));
      const auto exact = hn::Div(hn::Mul(sum, hn::LoadU(doubles, e.exact.scale + at)), divisor);
      hn::StoreU(hn::DemoteTo(floats, hn::Round(hn::Min(high, hn::Max(low, exact)))), floats, steps + at);
    }
    for_each_vector(block.n, [&](auto part) HWY_ATTR {
      store_bytes(Whole{part.at}.load(steps), zero, e.result.row<uint8_t>(row), part);
    });
  }
}

void apply_stages(const Epilogue& e, const GemmBlock& block, DType accumulator_type) {
  if (e.result.dtype == DType::i32) {
    for (int64_t row = 0; row < block.m; ++row)
      std::memcpy(e.result.row<Word>(row), block.accumulators + row * block.accumulator_stride, block.n * sizeof(Word));
    return;
  }
  if (e.exact.scale != nullptr) return requantize_exactly(e, block);
  (accumulator_type == DType::f32 ? apply_to_panel<float> : apply_to_panel<int32_t>)(e, block);
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(apply_stages);

void apply_epilogue(const Epilogue& epilogue, const GemmBlock& block, DType accumulator_type) {
  if (!epilogue.activation) return HWY_DYNAMIC_DISPATCH(apply_stages)(epilogue, block, accumulator_type);
  Epilogue before = epilogue;
  before.result = {block.accumulators, block.accumulator_stride};
  HWY_DYNAMIC_DISPATCH(apply_stages)(before, block, accumulator_type);
  auto* values = before.result.row<float>(0);
  apply(*epilogue.activation, values, values, block.n, block.m, block.accumulator_stride);
  HWY_DYNAMIC_DISPATCH(apply_stages)({.result = epilogue.result, .quantizer = epilogue.quantizer}, block, DType::f32);
}

}  // namespace twinrun::cpu::simd
#endif
