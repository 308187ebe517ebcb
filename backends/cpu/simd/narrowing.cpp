#include "backends/cpu/simd/narrowing.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"
#include "runtime/core/narrow_float.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/narrowing.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/narrowing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// Without F16C, Highway imitates float16 with no infinities or NaN.
constexpr bool kConvertsFloat16 = HWY_TARGET <= HWY_AVX2;

template <class Half>
void narrow_to(const float* x, uint16_t* y, int64_t count) {
  for_each_vector(count, [&](auto part) HWY_ATTR { store_halves<Half>(part.load(x), y, part); });
}

template <class Half>
void widen_from(const uint16_t* x, float* y, int64_t count) {
  for_each_vector(count, [&](auto part) HWY_ATTR {
    part.store(hn::PromoteTo(kFloats, hn::BitCast(kNarrow<Half>, load(x, part))), y);
  });
}

void narrow_natively(const float* x, uint16_t* y, int64_t count) {
  for_each_vector(count, [&](auto part) HWY_ATTR {
    const Vector v = part.load(x);
    // Less one, the bits of a denormal number's size are below these, and those of zero wrap around.
    const auto size = hn::Sub(hn::BitCast(kUnsigned, hn::Abs(v)), hn::Set(kUnsigned, 1));
    if (HWY_LIKELY(hn::AllFalse(kUnsigned, hn::Lt(size, hn::Set(kUnsigned, 0x7FFFFF)))))
      return store_halves<hwy::bfloat16_t, true>(v, y, part);
    store_halves<hwy::bfloat16_t>(v, y, part);
  });
}

void narrow_run(DType dtype, const float* x, uint16_t* y, int64_t count) {
  if (dtype == DType::f16 && !kConvertsFloat16) {
    for (int64_t i = 0; i < count; ++i) y[i] = static_cast<uint16_t>(encode_narrow_float(dtype, x[i]));
    return;
  }
  if (dtype == DType::bf16 && has_native_bf16()) return narrow_natively(x, y, count);
  (dtype == DType::f16 ? narrow_to<hwy::float16_t> : narrow_to<hwy::bfloat16_t>)(x, y, count);
}

void widen_run(DType dtype, const uint16_t* x, float* y, int64_t count) {
  if (dtype == DType::f16 && !kConvertsFloat16) {
    for (int64_t i = 0; i < count; ++i) y[i] = static_cast<float>(decode_narrow_float(dtype, x[i]));
    return;
  }
  (dtype == DType::f16 ? widen_from<hwy::float16_t> : widen_from<hwy::bfloat16_t>)(x, y, count);
}

/// Calls `body(part, scale, zero)`.
template <class Body>
HWY_INLINE void with_parameters(const Quantization& q, int64_t count, const Body& body) {
  const float *scales = q.scale, *zeros = q.zero;
  if (q.step != 0)
    return for_each_vector(count, [&](auto part) HWY_ATTR { body(part, part.load(scales), part.load(zeros)); });
  const Vector scale = splat(*scales), zero = splat(*zeros);
  for_each_vector(count, [&](auto part) HWY_ATTR { body(part, scale, zero); });
}

void quantize_run(const Quantization& q, const float* x, uint8_t* y, int64_t count) {
  const Vector lowest = splat(q.is_signed ? -128 : 0), highest = splat(q.is_signed ? 127 : 255);
  ClippingMeter* const clipping = q.clipping;
  with_parameters(q, count, [&](auto part, Vector scale, Vector zero) HWY_ATTR {
    const Vector steps = hn::Div(part.load(x, 0), scale),
                 clamped = at_most(at_least(steps, hn::Sub(lowest, zero)), hn::Sub(highest, zero));
    store_bytes(clamped, hn::ConvertInRangeTo(kInts, zero), y, part);
    if (clipping == nullptr || HWY_LIKELY(hn::AllTrue(kFloats, hn::Eq(steps, clamped)))) return;
    float lanes[kLanes], factors[kLanes];
    Whole{0}.store(steps, lanes);
    Whole{0}.store(hn::Div(splat(1), scale), factors);
    clipping->add(lanes, factors, kLanes, static_cast<int32_t>(*q.zero));
  });
}

template <class Byte>
void dequantize_from(const Quantization& q, const uint8_t* x, float* y, int64_t count) {
  with_parameters(q, count, [&](auto part, Vector scale, Vector zero) HWY_ATTR {
    part.store(hn::Mul(hn::Sub(load_bytes<Byte>(x, part), zero), scale), y);
  });
}

void dequantize_run(const Quantization& q, const uint8_t* x, float* y, int64_t count) {
  (q.is_signed ? dequantize_from<int8_t> : dequantize_from<uint8_t>)(q, x, y, count);
}

void find_range(const float* x, int64_t count, float* low, float* high) {
  Vector least = splat(0), most = splat(0);
  auto has_nan = hn::MaskFalse(kFloats);
  for_each_vector(count, [&](auto part) HWY_ATTR {
    const Vector value = part.load(x, 0);
    least = hn::Min(least, value);
    most = hn::Max(most, value);
    has_nan = hn::Or(has_nan, hn::IsNaN(value));
  });
  const bool is_clean = hn::AllFalse(kFloats, has_nan);
  *low = is_clean ? hn::ReduceMin(kFloats, least) : NAN;
  *high = is_clean ? hn::ReduceMax(kFloats, most) : NAN;
}

/// Does as many tiles of this many rows as fit, and returns the first row that is left.
template <bool AreIntegers, int Rows, int Vectors, class Last>
int64_t finish_tiles(const Sums& s, const NarrowFinish& f, int64_t top, Last last) {
  for (; top + Rows <= s.rows; top += Rows) {
    Vector sums[Rows][Vectors];
    for_each_sum(sums, s.data + top * s.stride, s.stride, Whole{last.at},
                 [](Vector& y, const float* row, Whole part) HWY_ATTR { y = part.load(row); });
    finish_tile<AreIntegers>(f, top, sums, last);
  }
  return top;
}

template <bool AreIntegers, int Vectors = kTileVectors>
void finish_panel(const Sums& s, const NarrowFinish& f) {
  constexpr int64_t kLast = (Vectors - 1) * kLanes;
  if constexpr (Vectors > 1) {
    if (s.columns <= kLast) return finish_panel<AreIntegers, Vectors - 1>(s, f);
  }
  const auto finish_with = [&](auto last) HWY_ATTR {
    finish_tiles<AreIntegers, 1, Vectors>(s, f, finish_tiles<AreIntegers, 4, Vectors>(s, f, 0, last), last);
  };
  if (s.columns == Vectors * kLanes) return finish_with(Whole{kLast});
  finish_with(Tail{kLast, static_cast<size_t>(s.columns - kLast)});
}

void finish_sums(const Sums& sums, const NarrowFinish& f) {
  (f.are_integers ? finish_panel<true> : finish_panel<false>)(sums, f);
}

void requantize_sums(const Sums& s, const Requantization& q) {
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> words;
  const hn::Rebind<int32_t, decltype(doubles)> ints;
  const double lowest = (q.result.dtype == DType::i8 ? -128 : 0) - q.zero;
  const auto low = hn::Set(doubles, lowest), high = hn::Set(doubles, lowest + 255),
             divisor = hn::Set(doubles, q.divisor);
  const auto zero = hn::Set(kInts, q.zero);
  for (int64_t row = 0; row < s.rows; ++row) {
    float* sums = s.data + row * s.stride;
    for (size_t at = 0; at < static_cast<size_t>(s.stride); at += hn::Lanes(doubles)) {
      const auto sum = hn::Add(hn::PromoteTo(doubles, hn::BitCast(ints, hn::LoadU(words, sums + at))),
                               hn::LoadU(doubles, q.bias + at));
      const auto steps = hn::Div(hn::Mul(sum, hn::LoadU(doubles, q.scale + at)), divisor);
      hn::StoreU(hn::DemoteTo(words, hn::Round(hn::Min(high, hn::Max(low, steps)))), words, sums + at);
    }
    for_each_vector(s.columns, [&](auto part) HWY_ATTR {
      store_bytes(Whole{part.at}.load(sums), zero, q.result.data + row * q.result.stride, part);
    });
  }
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(narrow_run);
HWY_EXPORT(widen_run);
HWY_EXPORT(quantize_run);
HWY_EXPORT(dequantize_run);
HWY_EXPORT(find_range);
HWY_EXPORT(finish_sums);
HWY_EXPORT(requantize_sums);

void narrow(DType dtype, const float* x, uint16_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(narrow_run)(dtype, x, y, count);
}

void widen(DType dtype, const uint16_t* x, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(widen_run)(dtype, x, y, count);
}

void quantize(const Quantization& q, const float* x, uint8_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(quantize_run)(q, x, y, count);
}

void dequantize(const Quantization& q, const uint8_t* x, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(dequantize_run)(q, x, y, count);
}

std::pair<float, float> range_with_zero(const float* x, int64_t count) {
  std::pair<float, float> range;
  HWY_DYNAMIC_DISPATCH(find_range)(x, count, &range.first, &range.second);
  return range;
}

void finish(const Sums& sums, const NarrowFinish& finish) { HWY_DYNAMIC_DISPATCH(finish_sums)(sums, finish); }

void requantize(const Sums& sums, const Requantization& requantization) {
  HWY_DYNAMIC_DISPATCH(requantize_sums)(sums, requantization);
}

}  // namespace twinrun::cpu::simd
#endif
