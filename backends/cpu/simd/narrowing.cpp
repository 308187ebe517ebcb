#include "backends/cpu/simd/narrowing.h"

#include <algorithm>
#include <type_traits>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/narrowing.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<Floats> kInts;
constexpr hn::RebindToUnsigned<Floats> kUnsigned;
template <class T>
constexpr hn::Rebind<T, Floats> kNarrow;

template <class T>
HWY_INLINE auto load(const T* x, Whole part) {
  return hn::LoadU(kNarrow<T>, x + part.at);
}
template <class T>
HWY_INLINE auto load(const T* x, Tail part) {
  return hn::LoadN(kNarrow<T>, x + part.at, part.count);
}
template <class T, class V>
HWY_INLINE void store(V v, T* y, Whole part) {
  hn::StoreU(v, kNarrow<T>, y + part.at);
}
template <class T, class V>
HWY_INLINE void store(V v, T* y, Tail part) {
  hn::StoreN(v, kNarrow<T>, y + part.at, part.count);
}

template <class Half, class Part>
HWY_INLINE void store_halves(Vector v, uint16_t* y, Part part) {
  store(hn::BitCast(kNarrow<uint16_t>, hn::DemoteTo(kNarrow<Half>, v)), y, part);
}

template <class Byte, class Part>
HWY_INLINE Vector load_bytes(const void* x, Part part) {
  return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, load(static_cast<const Byte*>(x), part)));
}

/// `steps` is within the bytes' range less the zero point, or NaN. That becomes an integer whose low byte is 0.
template <class Ints, class Part>
HWY_INLINE void store_bytes(Vector steps, Ints zero, void* y, Part part) {
  const auto whole = hn::BitCast(kUnsigned, hn::Add(hn::NearestInt(steps), zero));
  store(hn::TruncateTo(kNarrow<uint8_t>, whole), static_cast<uint8_t*>(y), part);
}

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

void narrow_run(DType dtype, const float* x, uint16_t* y, int64_t count) {
  (dtype == DType::f16 ? narrow_to<hwy::float16_t> : narrow_to<hwy::bfloat16_t>)(x, y, count);
}

void widen_run(DType dtype, const uint16_t* x, float* y, int64_t count) {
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
  with_parameters(q, count, [&](auto part, Vector scale, Vector zero) HWY_ATTR {
    const Vector steps = at_most(at_least(hn::Div(part.load(x), scale), hn::Sub(lowest, zero)), hn::Sub(highest, zero));
    store_bytes(steps, hn::ConvertInRangeTo(kInts, zero), y, part);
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

/// `Addend` is void where there is none. A `Result` of uint8_t stands for both kinds of bytes.
template <bool AreIntegers, class Addend, class Result, bool HasFactor = false>
void finish_as(const Sums& given, const NarrowFinish& settings) {
  const Sums s = given;  // No store can change a copy.
  const NarrowFinish f = settings;
  const Vector low = splat(f.low), high = splat(f.high), least = splat(f.least), most = splat(f.most),
               unit = splat(f.unit);
  const Vector addend_scale = splat(f.addend_scale), addend_zero = splat(f.addend_zero);
  const auto lowest = static_cast<float>((f.result.dtype == DType::i8 ? -128 : 0) - f.zero);
  const Vector first_step = splat(lowest), last_step = splat(lowest + 255);
  const auto zero = hn::Set(kInts, f.zero);
  for (int64_t row = 0; row < s.rows; ++row) {
    const float* sums = s.data + row * s.stride;
    const void* addend = f.addend.data + row * f.addend.stride;
    auto* result = reinterpret_cast<Result*>(f.result.data + row * f.result.stride);
    for_each_vector(s.columns, [&](auto part) HWY_ATTR __attribute__((always_inline)) {
      const Whole whole{part.at};
      Vector y = whole.load(sums);
      if constexpr (AreIntegers)
        y = hn::MulAdd(hn::ConvertTo(kFloats, hn::BitCast(kInts, y)), whole.load(f.scale), whole.load(f.bias));
      if constexpr (!AreIntegers) y = hn::Add(y, whole.load(f.bias));
      if constexpr (std::is_same_v<Addend, float>) {
        y = hn::Add(y, part.load(static_cast<const float*>(addend)));
      } else if constexpr (!std::is_void_v<Addend>) {
        const Vector other = hn::Mul(hn::Sub(load_bytes<Addend>(addend, part), addend_zero), addend_scale);
        y = hn::MulAdd(hn::Round(at_most(at_least(y, least), most)), unit, other);
      }
      y = at_most(at_least(y, low), high);
      if constexpr (std::is_same_v<Result, float>) part.store(y, result);
      if constexpr (std::is_same_v<Result, uint16_t>) store_halves<hwy::bfloat16_t>(y, result, part);
      if constexpr (HasFactor) {
        store_bytes(at_most(at_least(hn::Mul(y, whole.load(f.factor)), first_step), last_step), zero, result, part);
      } else if constexpr (std::is_same_v<Result, uint8_t>) {
        // Adding this number rounds, and leaves the integer in the lowest bits.
        const auto rounded = hn::BitCast(kInts, hn::Add(y, splat(0x1.8p23F)));
        store(hn::TruncateTo(kNarrow<uint8_t>, hn::BitCast(kUnsigned, hn::Add(rounded, zero))), result, part);
      }
    });
  }
}

template <bool AreIntegers, class Addend>
void finish_with(const Sums& sums, const NarrowFinish& f) {
  if (f.result.dtype == DType::f32) return finish_as<AreIntegers, Addend, float>(sums, f);
  if (f.result.dtype == DType::bf16) return finish_as<AreIntegers, Addend, uint16_t>(sums, f);
  if (f.factor == nullptr) return finish_as<AreIntegers, Addend, uint8_t>(sums, f);
  finish_as<AreIntegers, Addend, uint8_t, true>(sums, f);
}

void finish_sums(const Sums& sums, const NarrowFinish& f) {
  switch (f.addend.dtype) {
    case DType::u8: return finish_with<true, uint8_t>(sums, f);
    case DType::i8: return finish_with<true, int8_t>(sums, f);
    case DType::f32: return (f.are_integers ? finish_with<true, float> : finish_with<false, float>)(sums, f);
    default: return (f.are_integers ? finish_with<true, void> : finish_with<false, void>)(sums, f);
  }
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
