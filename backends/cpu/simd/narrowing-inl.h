// Vectors to and from narrower types, and the finish of a tile of a product in words.
#if defined(TWINRUN_SIMD_NARROWING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_SIMD_NARROWING_INL_H
#undef TWINRUN_SIMD_NARROWING_INL_H
#else
#define TWINRUN_SIMD_NARROWING_INL_H
#endif

#include "backends/cpu/simd/narrowing.h"
#include "backends/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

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

/// `IsNative` stands for AVX512-BF16, which takes denormal numbers as zero.
template <class Half, bool IsNative = false, class Part>
HWY_INLINE void store_halves(Vector v, uint16_t* y, Part part) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (IsNative) {
    hn::Vec<decltype(kNarrow<uint16_t>)> halves;
    asm("vcvtneps2bf16 %1, %0" : "=v"(halves.raw) : "v"(v.raw));
    return store(halves, y, part);
  }
#endif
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

/// VNNI's sums of four products of unsigned and signed bytes. In assembly, since Highway ties the instruction to others
/// that some of its processors lack.
template <class Sum, class Unsigned>
HWY_INLINE void add_byte_dots(Sum& sum, Unsigned a, Vector b) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::BitCast(hn::DFromV<Sum>(), hn::SumOfMulQuadAccumulate(
                                           kInts, hn::BitCast(hn::Repartition<uint8_t, Floats>(), a),
                                           hn::BitCast(hn::Repartition<int8_t, Floats>(), b), hn::BitCast(kInts, sum)));
#endif
}

HWY_INLINE bool has_native_bf16() { return HWY_TARGET == HWY_AVX3 && __builtin_cpu_supports("avx512bf16"); }

template <int Rows, int Vectors, class Last>
HWY_INLINE void multiply_by_row(Vector (&sums)[Rows][Vectors], const float* factors, Last last) {
  for_each_sum(sums, factors, 0, last,
               [](Vector& y, const float* row, auto part) HWY_ATTR { y = hn::Mul(y, part.load(row)); });
}

template <int Rows, int Vectors, class Last>
HWY_INLINE void add_bytes_to_tile(const NarrowFinish& f, int64_t top, Vector (&sums)[Rows][Vectors], Last last) {
  const Vector least = splat(f.least), most = splat(f.most), unit = splat(f.unit), scale = splat(f.addend_scale),
               zero = splat(f.addend_zero);
  const auto add = [&]<class Byte>(Byte) HWY_ATTR __attribute__((always_inline)) {
    for_each_sum(sums, f.addend.data + top * f.addend.stride, f.addend.stride, last,
                 [&](Vector& y, const std::byte* row, auto part) HWY_ATTR __attribute__((always_inline)) {
                   const Vector other = hn::Mul(hn::Sub(load_bytes<Byte>(row, part), zero), scale);
                   y = hn::MulAdd(hn::Round(at_most(at_least(y, least), most)), unit, other);
                 });
  };
  f.addend.dtype == DType::u8 ? add(uint8_t{}) : add(int8_t{});
}

/// Adding this rounds, and leaves the integer in the lowest bits. It is quicker than store_bytes, but not for NaN.
constexpr float kRounder = 0x1.8p23F;

/// Clamps to unsigned bytes less the zero point, and measures what that changes.
template <int Rows, int Vectors, class Last>
HWY_INLINE void clip_tile(const NarrowFinish& f, Vector (&sums)[Rows][Vectors], Last last) {
  // Whatever does not round to a byte, NaN included, leaves a higher bit set.
  const auto offset = hn::Sub(hn::Set(kInts, f.zero), hn::BitCast(kInts, splat(kRounder)));
  auto bits = hn::Zero(kInts);
  for_each_sum(sums, static_cast<const float*>(nullptr), 0, last, [&](Vector y, const float*, auto part) HWY_ATTR {
    bits = hn::Or(bits, hn::Add(hn::BitCast(kInts, hn::Add(part.zero_spare(y), splat(kRounder))), offset));
  });
  if (HWY_LIKELY(hn::AllTrue(kInts, hn::Eq(hn::ShiftRight<8>(bits), hn::Zero(kInts))))) return;
  float steps[Rows * Vectors * kLanes];
  for_each_sum(sums, &steps[0], Vectors * kLanes, last,
               [](Vector y, float* row, auto part) HWY_ATTR { Whole{part.at}.store(part.zero_spare(y), row); });
  for (int row = 0; row < Rows; ++row)
    f.clipping->add(&steps[row * Vectors * kLanes], f.clipping_factor, Vectors * kLanes, f.zero);
  clamp_sums(sums, static_cast<float>(-f.zero), static_cast<float>(255 - f.zero));
}

template <int Rows, int Vectors, class Last>
HWY_INLINE void store_tile(const NarrowFinish& f, int64_t top, Vector (&sums)[Rows][Vectors], Last last) {
  const auto store_as = [&]<class T>(T, const auto& body) HWY_ATTR __attribute__((always_inline)) {
    const int64_t stride = f.result.stride / static_cast<int64_t>(sizeof(T));
    for_each_sum(sums, reinterpret_cast<T*>(f.result.data) + top * stride, stride, last, body);
  };
  if (f.result.dtype == DType::f32)
    return store_as(float{}, [](Vector y, float* row, auto part) HWY_ATTR { part.store(y, row); });
  if (f.result.dtype == DType::bf16 && has_native_bf16()) {
    return store_as(uint16_t{}, [](Vector y, uint16_t* row, auto part)
                                    HWY_ATTR { store_halves<hwy::bfloat16_t, true>(y, row, part); });
  }
  if (f.result.dtype == DType::bf16) {
    return store_as(uint16_t{},
                    [](Vector y, uint16_t* row, auto part) HWY_ATTR { store_halves<hwy::bfloat16_t>(y, row, part); });
  }
  if (f.factor != nullptr) multiply_by_row(sums, f.factor, last);
  if (f.clipping != nullptr) {
    clip_tile(f, sums, last);
  } else if (f.factor != nullptr) {
    const auto lowest = static_cast<float>((f.result.dtype == DType::i8 ? -128 : 0) - f.zero);
    clamp_sums(sums, lowest, lowest + 255);
  }
  store_as(uint8_t{}, [zero = hn::Set(kInts, f.zero)](Vector y, uint8_t* row, auto part) HWY_ATTR {
    const auto rounded = hn::BitCast(kInts, hn::Add(y, splat(kRounder)));
    store(hn::TruncateTo(kNarrow<uint8_t>, hn::BitCast(kUnsigned, hn::Add(rounded, zero))), row, part);
  });
}

/// For rows from `top` on, with denormals flushed. `last` is the last vector of a row.
template <bool AreIntegers, int Rows, int Vectors, class Last>
HWY_INLINE void finish_tile(const NarrowFinish& f, int64_t top, Vector (&sums)[Rows][Vectors], Last last) {
  const auto add = [](Vector& y, const auto* row, auto part)
                       HWY_ATTR { y = hn::Add(y, part.load(reinterpret_cast<const float*>(row))); };
  if constexpr (AreIntegers)
    change_sums(sums, [](Vector y) HWY_ATTR { return hn::ConvertTo(kFloats, hn::BitCast(kInts, y)); });
  if (AreIntegers && f.result.dtype != DType::f32) {
    for_each_sum(sums, f.scale, 0, last, [bias = f.bias](Vector& y, const float* row, auto part) HWY_ATTR {
      y = hn::MulAdd(y, part.load(row), part.load(bias));
    });
  } else {
    // One by one, they round as the model's own Mul and Add do.
    if constexpr (AreIntegers) multiply_by_row(sums, f.scale, last);
    if (f.bias != nullptr) for_each_sum(sums, f.bias, 0, last, add);
  }
  if (f.addend.dtype == DType::f32) {
    for_each_sum(sums, f.addend.data + top * f.addend.stride, f.addend.stride, last, add);
  } else if constexpr (AreIntegers) {
    if (f.addend.dtype != DType::undefined) add_bytes_to_tile(f, top, sums, last);
  }
  clamp_sums(sums, f.low, f.high);
  store_tile(f, top, sums, last);
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
