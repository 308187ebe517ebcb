// All that the vector code knows of x86: its registers, and instructions that Highway lacks or does not promise.
#if defined(TWINRUN_X86_INSTRUCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_X86_INSTRUCTIONS_INL_H
#undef TWINRUN_X86_INSTRUCTIONS_INL_H
#else
#define TWINRUN_X86_INSTRUCTIONS_INL_H
#endif

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

constexpr bool kIsAvx512 = HWY_TARGET == HWY_AVX3;
constexpr bool kMayHaveVnni = HWY_TARGET <= HWY_AVX2, kMayHaveByteDots = kMayHaveVnni;
constexpr int kVectorRegisters = kIsAvx512 ? 32 : 16;

/// Without F16C, Highway imitates float16 with no infinities or NaN.
constexpr bool kConvertsFloat16 = HWY_TARGET <= HWY_AVX2;

/// Where either operand is NaN, these give the second.
HWY_INLINE Vector max_or_second(Vector a, Vector b) { return hn::Max(a, b); }
HWY_INLINE Vector min_or_second(Vector a, Vector b) { return hn::Min(a, b); }

HWY_INLINE void multiply_add_in_place(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX2
  // Left to itself, GCC moves the accumulators among the 16 registers, and spills some.
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#elif HWY_TARGET < HWY_AVX2
  // A GEMV streams faster with B as a memory operand.
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "vm"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// For a number that only one vector needs. AVX-512 broadcasts it as part of the instruction.
HWY_INLINE void multiply_add_in_place(Vector& sum, const float& a, Vector b) {
#if HWY_TARGET == HWY_AVX3
  asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "m"(a));
#else
  multiply_add_in_place(sum, splat(a), b);
#endif
}

/// Loads or computes the vector here. Otherwise the compiler may read it from memory at each use, or make it early.
template <class V>
HWY_INLINE V in_register(V v) {
  asm volatile("" : "+v"(v.raw));
  return v;
}

HWY_INLINE void add_in_place(VectorOf<int32_t>& sum, VectorOf<int32_t> term) {
#if HWY_TARGET <= HWY_AVX2
  // GCC would add into the term's register and copy the sum back.
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(term.raw));
#else
  sum = hn::Add(sum, term);
#endif
}

/// The same in lanes of 16 bits.
HWY_INLINE void add_shorts_in_place(VectorOf<int32_t>& sum, VectorOf<int16_t> term) {
#if HWY_TARGET <= HWY_AVX2
  asm volatile("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(term.raw));
#else
  sum = bits_as<int32_t>(hn::Add(bits_as<int16_t>(sum), term));
#endif
}

/// Adds the dot product of four bytes to each lane. It requires AVX512-VNNI or AVX-VNNI. It is in assembly, since
/// Highway ties the instruction to others that some of its processors lack.
HWY_INLINE void add_int8_dots(VectorOf<int32_t>& sum, VectorOf<uint8_t> a, VectorOf<int8_t> b) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET == HWY_AVX2
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
  sum = hn::SumOfMulQuadAccumulate(kInts, a, b, sum);
#endif
}

/// Adds the dot product of two int16 to each lane. Only with VNNI.
template <class Pairs>
HWY_INLINE void add_int16_dots(VectorOf<int32_t>& sum, Pairs a, Pairs b) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
}

/// Adds the dot product of two bfloat16 numbers to each lane. Only for AVX512-BF16.
template <class Pairs>
HWY_INLINE void add_bf16_dots(Vector& sum, Pairs a, Pairs b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
}

#if HWY_TARGET == HWY_AVX3
/// Rounds four vectors that lie within a byte's range less `zero`, and adds that. It takes half the work of one by one.
HWY_INLINE void store_as_bytes(const Vector (&four)[4], int32_t zero, uint8_t* to) {
  const auto pair = [&](int first) TWINRUN_INLINED {
    const __m512i both = _mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xFFFF, four[first].raw),
                                            _mm512_maskz_cvtps_epi32(0xFFFF, four[first + 1].raw));
    return _mm512_and_si512(_mm512_add_epi16(both, _mm512_set1_epi16(static_cast<int16_t>(zero))),
                            _mm512_set1_epi16(0xFF));
  };
  // Packing works within blocks of 128 bits.
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  _mm512_storeu_si512(to, _mm512_maskz_permutexvar_epi32(0xFFFF, order, _mm512_packus_epi16(pair(0), pair(2))));
}
#endif

HWY_INLINE bool has_native_bf16() { return kIsAvx512 && __builtin_cpu_supports("avx512bf16"); }

/// Only where `has_native_bf16`. It takes denormal numbers as zero.
HWY_INLINE auto to_bf16_natively(Vector v) {
  const hn::Rebind<uint16_t, Floats> bits;
#if HWY_TARGET == HWY_AVX3
  hn::Vec<decltype(bits)> rounded;
  asm("vcvtneps2bf16 %1, %0" : "=v"(rounded.raw) : "v"(v.raw));
  return rounded;
#else
  return hn::BitCast(bits, hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), v));
#endif
}

/// Signed field number `index` of each lane, counted from the lowest bits.
template <int Bits>
HWY_INLINE Vector field_as_float(VectorOf<int32_t> fields, int index) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (Bits == 4) {
    // The permutation reads only the low four bits of its indices.
    const __m512 values = _mm512_setr_ps(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1);
    return Vector{_mm512_maskz_permutexvar_ps(0xFFFF, hn::ShiftRightSame(fields, 4 * index).raw, values)};
  }
#endif
  return hn::ConvertTo(kFloats, hn::ShiftRight<32 - Bits>(hn::ShiftLeftSame(fields, 32 - Bits * (index + 1))));
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
