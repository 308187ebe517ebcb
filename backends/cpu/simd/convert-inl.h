// Vectors of float32 to and from memory of smaller types.
#if defined(TWINRUN_SIMD_CONVERT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_SIMD_CONVERT_INL_H
#undef TWINRUN_SIMD_CONVERT_INL_H
#else
#define TWINRUN_SIMD_CONVERT_INL_H
#endif

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

/// As many as a Vector has.
template <class T>
constexpr hn::Rebind<T, Floats> kLanesOf;

template <class T>
HWY_INLINE auto load(const T* x, Whole part) {
  return hn::LoadU(kLanesOf<T>, x + part.at);
}
template <class T>
HWY_INLINE auto load(const T* x, Tail part) {
  return hn::LoadN(kLanesOf<T>, x + part.at, part.count);
}
template <class T, class V>
HWY_INLINE void store(V v, T* y, Whole part) {
  hn::StoreU(v, kLanesOf<T>, y + part.at);
}
template <class T, class V>
HWY_INLINE void store(V v, T* y, Tail part) {
  hn::StoreN(v, kLanesOf<T>, y + part.at, part.count);
}

template <class Half, class Part>
HWY_INLINE void store_rounded(Vector v, uint16_t* y, Part part) {
  store(hn::BitCast(kLanesOf<uint16_t>, hn::DemoteTo(kLanesOf<Half>, v)), y, part);
}

template <class Byte, class Part>
HWY_INLINE Vector load_bytes(const void* x, Part part) {
  return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, load(static_cast<const Byte*>(x), part)));
}

/// `steps` is within the bytes' range less the zero point, or NaN. That becomes an integer whose low byte is 0.
template <class Ints, class Part>
HWY_INLINE void store_bytes(Vector steps, Ints zero, void* y, Part part) {
  const auto whole = hn::BitCast(kUnsigned, hn::Add(hn::NearestInt(steps), zero));
  store(hn::TruncateTo(kLanesOf<uint8_t>, whole), static_cast<uint8_t*>(y), part);
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
