#include "backends/cpu/low_precision/convert_simd.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"
#include "runtime/core/minifloat.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/low_precision/convert_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Half>
void round_to(const float* x, uint16_t* y, int64_t count) {
  for_each_vector(count, [&](auto part) HWY_ATTR { store_rounded<Half>(part.load(x), y, part); });
}

template <class Half>
void widen_from(const uint16_t* x, float* y, int64_t count) {
  for_each_vector(count, [&](auto part) HWY_ATTR {
    part.store(hn::PromoteTo(kFloats, hn::BitCast(kLanesOf<Half>, load(x, part))), y);
  });
}

void round_natively(const float* x, uint16_t* y, int64_t count) {
  for_each_vector(count, [&](auto part) HWY_ATTR {
    const Vector v = part.load(x);
    // Less one, the bits of a denormal number's size are below these, and those of zero wrap around.
    const auto size = hn::Sub(hn::BitCast(kUnsigned, hn::Abs(v)), hn::Set(kUnsigned, 1));
    if (HWY_LIKELY(hn::AllFalse(kUnsigned, hn::Lt(size, hn::Set(kUnsigned, 0x7FFFFF)))))
      return store(to_bf16_natively(v), y, part);
    store_rounded<hwy::bfloat16_t>(v, y, part);
  });
}

void round_run(DType dtype, const float* x, uint16_t* y, int64_t count) {
  if (dtype == DType::f16 && !kConvertsFloat16) {
    for (int64_t i = 0; i < count; ++i) y[i] = static_cast<uint16_t>(encode_minifloat(dtype, x[i]));
    return;
  }
  if (dtype == DType::bf16 && has_native_bf16()) return round_natively(x, y, count);
  (dtype == DType::f16 ? round_to<hwy::float16_t> : round_to<hwy::bfloat16_t>)(x, y, count);
}

void widen_run(DType dtype, const uint16_t* x, float* y, int64_t count) {
  if (dtype == DType::f16 && !kConvertsFloat16) {
    for (int64_t i = 0; i < count; ++i) y[i] = static_cast<float>(decode_minifloat(dtype, x[i]));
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

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(round_run);
HWY_EXPORT(widen_run);
HWY_EXPORT(quantize_run);
HWY_EXPORT(dequantize_run);
HWY_EXPORT(find_range);

void to_16_bits(DType dtype, const float* x, uint16_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(round_run)(dtype, x, y, count);
}

void from_16_bits(DType dtype, const uint16_t* x, float* y, int64_t count) {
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

}  // namespace twinrun::cpu::simd
#endif
