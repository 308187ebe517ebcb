// All that the vector code knows of AArch64. x86/instructions-inl.h describes each of these.
#pragma once

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

constexpr bool kIsAvx512 = false, kMayHaveVnni = false, kMayHaveByteDots = true, kConvertsFloat16 = true;
constexpr int kVectorRegisters = 32;

HWY_INLINE Vector max_or_second(Vector a, Vector b) { return hn::IfThenElse(hn::Gt(a, b), a, b); }
HWY_INLINE Vector min_or_second(Vector a, Vector b) { return hn::IfThenElse(hn::Lt(a, b), a, b); }

HWY_INLINE void multiply_add_in_place(Vector& sum, Vector a, Vector b) { sum = hn::MulAdd(a, b, sum); }
HWY_INLINE void multiply_add_in_place(Vector& sum, const float& a, Vector b) { sum = hn::MulAdd(splat(a), b, sum); }

template <class V>
HWY_INLINE V in_register(V v) {
  asm volatile("" : "+w"(v.raw));
  return v;
}

HWY_INLINE void add_in_place(VectorOf<int32_t>& sum, VectorOf<int32_t> term) { sum = hn::Add(sum, term); }

HWY_INLINE void add_shorts_in_place(VectorOf<int32_t>& sum, VectorOf<int16_t> term) {
  sum = bits_as<int32_t>(hn::Add(bits_as<int16_t>(sum), term));
}

/// Only where `has_byte_dots`. It is in assembly, since Highway ties the instruction to bfloat16's.
HWY_INLINE VectorOf<int32_t> sdot(VectorOf<int32_t> sum, VectorOf<int8_t> a, VectorOf<int8_t> b) {
  asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
  return sum;
}

/// Each byte less 128, since `sdot` takes only signed ones.
HWY_INLINE VectorOf<int8_t> centred(VectorOf<uint8_t> bytes) {
  return bits_as<int8_t>(hn::Xor(bytes, hn::Set(hn::Repartition<uint8_t, Floats>(), 128)));
}

/// Adds what the dot products with centred bytes are off by.
HWY_INLINE VectorOf<int32_t> add_centring_error(VectorOf<int32_t> sum, VectorOf<int8_t> b) {
  return sdot(sum, centred(bits_as<uint8_t>(splat(0))), b);
}

HWY_INLINE void add_int8_dots(VectorOf<int32_t>& sum, VectorOf<uint8_t> a, VectorOf<int8_t> b) {
  sum = hn::Sub(sdot(sum, centred(a), b), add_centring_error(hn::Zero(kInts), b));
}

/// No kernel that needs these two is offered.
template <class Pairs>
void add_int16_dots(VectorOf<int32_t>& sum, Pairs a, Pairs b);
template <class Pairs>
void add_bf16_dots(Vector& sum, Pairs a, Pairs b);

HWY_INLINE bool has_native_bf16() { return false; }

HWY_INLINE auto to_bf16_natively(Vector v) {
  return hn::BitCast(hn::Rebind<uint16_t, Floats>(), hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), v));
}

template <int Bits>
HWY_INLINE Vector field_as_float(VectorOf<int32_t> fields, int index) {
  return hn::ConvertTo(kFloats, hn::ShiftRight<32 - Bits>(hn::ShiftLeftSame(fields, 32 - Bits * (index + 1))));
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
