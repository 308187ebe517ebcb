#include "backends/cpu/gemm/paired_lines.h"

#include <algorithm>
#include <array>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/paired_lines.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/few_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr auto kSigns = [] {
  std::array<float, kMostPairedTerms> signs{};
  uint32_t state = 1;
  for (float& sign : signs) {
    state = state * 1664525 + 1013904223;
    sign = state >> 31 != 0 ? -1 : 1;
  }
  return signs;
}();

/// The power of two nearest to the root.
template <class D>
HWY_INLINE auto factor_for(D d, hn::Vec<D> mean_square) {
  const hn::RebindToUnsigned<D> bits;
  const auto exponent = hn::ShiftRight<24>(hn::Add(hn::BitCast(bits, mean_square), hn::Set(bits, 128U << 23)));
  return hn::BitCast(d, hn::ShiftLeft<23>(exponent));
}

void scale_row(const PairedBlock& block, const float* x, float* paired) {
  // Between these mean squares, fourth powers stay within float32.
  constexpr float kLeastSquare = 1e-16F, kMostSquare = 1e16F;
  // Large neighbours make large partial sums. The mean square of their products is 1 for even data.
  constexpr float kMostProductSquare = 4;
  // Few large elements would drown the others, whose weights may be all that a column has.
  constexpr float kLeastLargeElements = 16;
  // Nor may the scale be set by elements that the weights all but ignore.
  constexpr float kMostSquaresForEachCounted = 16;

  const int64_t terms = block.terms;
  Vector all_squares = splat(0), sizes = splat(0), counted = splat(0), products = splat(0), product_squares = splat(0);
  for_each_vector(terms, [&, shares = block.shares](auto part) TWINRUN_INLINED {
    const Vector v = hn::Mul(part.load(x, 0), part.load(kSigns.data())), square = hn::Mul(v, v),
                 product = hn::Mul(v, hn::Reverse2(kFloats, v));
    part.store(v, paired);
    all_squares = hn::Add(all_squares, square);
    sizes = hn::Add(sizes, hn::Abs(v));
    counted = hn::MulAdd(square, part.load(shares), counted);
    products = hn::Add(products, product);
    product_squares = hn::MulAdd(product, product, product_squares);
  });
  for (int64_t at = terms; at < block.padded; ++at) paired[at] = 0;
  float* const trailer = paired + block.padded;
  const float squares = hn::ReduceSum(kFloats, all_squares), size = hn::ReduceSum(kFloats, sizes),
              mean_square = squares / static_cast<float>(terms);
  const bool is_even = mean_square > kLeastSquare && mean_square < kMostSquare &&
                       size * size >= kLeastLargeElements * squares &&
                       hn::ReduceSum(kFloats, counted) * kMostSquaresForEachCounted >= squares &&
                       hn::ReduceSum(kFloats, product_squares) <= kMostProductSquare * squares * mean_square;
  if (!is_even) {
    trailer[kOwnProducts] = 0;
    trailer[kScaleFactor] = size == 0 ? 0 : -1;
    return;
  }
  const hn::CappedTag<float, 1> one;
  const float factor = hn::GetLane(factor_for(one, hn::Set(one, mean_square))), scale = 1 / factor;
  for_each_vector(terms,
                  [&](auto part) TWINRUN_INLINED { part.store(hn::Mul(part.load(paired), splat(scale)), paired); });
  // Both lanes of a pair hold its product.
  trailer[kOwnProducts] = hn::ReduceSum(kFloats, products) * scale * scale / 2;
  trailer[kScaleFactor] = factor;
}

Evenness scale_columns(const PairedBlock& block, const float* panel, int64_t stride, Whole part, float* paired) {
  // Between these mean squares, the product of a row's factor and a column's stays within float32.
  constexpr float kLeastSquare = 1e-35F, kMostSquare = 1e35F;
  // This limits the RMS of the partial sums of the column's own products, over its norm. That is 0.5 for even weights.
  constexpr float kMostStraying = 2.4F;
  // Zeros and such small weights are structure. A row must have more large elements than a column has of those.
  constexpr float kTiny = 1.0F / 4096, kMostTiny = 7;

  const auto terms = static_cast<float>(block.terms);
  Vector squares = splat(0), sizes = splat(0);
  for (int64_t k = 0; k < block.terms; ++k) {
    const Vector v = part.load(panel + k * stride);
    squares = hn::MulAdd(v, v, squares);
    sizes = hn::Add(sizes, hn::Abs(v));
  }
  const Vector mean_square = hn::Div(squares, splat(terms)), factor = factor_for(kFloats, mean_square),
               scale = hn::Div(splat(1), factor);
  Vector products = splat(0), lost = splat(0), straying = splat(0), tiny = splat(0);
  const auto place = [&](int64_t k) TWINRUN_INLINED {
    const Vector v =
        k < block.terms ? hn::Mul(part.load(panel + k * stride), hn::Mul(scale, splat(kSigns[k]))) : splat(0);
    if (k < block.terms) tiny = hn::MaskedAddOr(tiny, hn::Lt(hn::Abs(v), splat(kTiny)), tiny, splat(1));
    part.store(v, paired + k * stride);
    return v;
  };
  for (int64_t k = 0; k < block.padded; k += 2) {
    // Kahan's summation, since every result of the column gets this sum's error.
    const Vector term = hn::MulAdd(place(k), place(k + 1), lost), sum = hn::Add(products, term);
    lost = hn::Sub(term, hn::Sub(sum, products));
    products = sum;
    straying = hn::MulAdd(sum, sum, straying);
  }
  const auto is_zero = hn::Eq(sizes, splat(0));
  part.store(products, paired + (block.padded + kOwnProducts) * stride);
  part.store(hn::IfThenZeroElse(is_zero, factor), paired + (block.padded + kScaleFactor) * stride);
  const Vector most =
      hn::Mul(hn::Mul(hn::Mul(squares, scale), scale), splat(kMostStraying * kMostStraying * terms / 2));
  const auto is_in_range = hn::And(hn::Gt(mean_square, splat(kLeastSquare)), hn::Lt(mean_square, splat(kMostSquare)));
  if (!hn::AllTrue(kFloats, hn::Or(is_zero, hn::And(is_in_range, hn::Le(tiny, splat(kMostTiny))))))
    return Evenness::has_structure;
  return hn::AllTrue(kFloats, hn::Or(is_zero, hn::Le(straying, most))) ? Evenness::even : Evenness::strays;
}

Evenness scale_panel(const PairedBlock& block, const float* panel, int64_t stride, float* paired, float* squares) {
  Evenness worst = Evenness::even;
  for (Whole part{0}; part.at < stride; part.at += kLanes)
    worst = std::max(worst, scale_columns(block, panel, stride, part, paired));
  if (worst == Evenness::strays) paired[(block.padded + kOwnProducts) * stride] = NAN;
  for (int64_t k = 0; k < block.terms; ++k) {
    Vector sum = splat(0);
    for (Whole part{k * stride}; part.at < (k + 1) * stride; part.at += kLanes)
      sum = hn::MulAdd(part.load(paired), part.load(paired), sum);
    squares[k] = hn::ReduceSum(kFloats, sum);
  }
  return worst;
}

template <DType Type>
void scale_halves_of(const PairedBlock& block, const uint16_t* panel, int64_t stride, const float* factors,
                     float* paired) {
  with_count<kTileVectors>(stride / kLanes, [&]<int Vectors>() HWY_ATTR {
    Vector scales[Vectors];
    for (int j = 0; j < Vectors; ++j) {
      const Vector factor = Whole{j * kLanes}.load(factors);
      scales[j] = hn::IfThenZeroElse(hn::Eq(factor, splat(0)), hn::Div(splat(1), factor));
    }
    for (int64_t k = 0; k < block.terms; ++k) {
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
        const Whole part{k * stride + j * kLanes};
        part.store(hn::Mul(load_widened<Type>(panel, part), hn::Mul(scales[j], splat(kSigns[k]))), paired);
      }
    }
  });
}

void scale_halves(const PairedBlock& block, DType dtype, const uint16_t* panel, int64_t stride, const float* trailer,
                  float* paired) {
  (dtype == DType::f16 ? scale_halves_of<DType::f16>
                       : scale_halves_of<DType::bf16>)(block, panel, stride, trailer + kScaleFactor * stride, paired);
  std::fill(paired + block.terms * stride, paired + block.padded * stride, 0.0F);
  std::copy_n(trailer, kTrailerWords * stride, paired + block.padded * stride);
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(scale_row);
HWY_EXPORT(scale_panel);
HWY_EXPORT(scale_halves);

void pair_row(const PairedBlock& block, const float* x, float* paired) {
  HWY_DYNAMIC_DISPATCH(scale_row)(block, x, paired);
}

Evenness pair_panel(const PairedBlock& block, const float* panel, int64_t stride, float* paired, float* squares) {
  return HWY_DYNAMIC_DISPATCH(scale_panel)(block, panel, stride, paired, squares);
}

void pair_halves(const PairedBlock& block, DType dtype, const uint16_t* panel, int64_t stride, const float* trailer,
                 float* paired) {
  HWY_DYNAMIC_DISPATCH(scale_halves)(block, dtype, panel, stride, trailer, paired);
}

}  // namespace twinrun::cpu::simd
#endif
