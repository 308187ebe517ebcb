// Vectors and loops over them, compiled once for each of Highway's targets.
#if defined(TWINRUN_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_SIMD_VECTOR_INL_H
#undef TWINRUN_SIMD_VECTOR_INL_H
#else
#define TWINRUN_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

/// For a lambda whose vectors must stay in registers.
#define TWINRUN_INLINED HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
template <class Lane>
using VectorOf = hn::Vec<hn::Repartition<Lane, Floats>>;
using Vector = VectorOf<float>;
constexpr Floats kFloats;
constexpr hn::RebindToSigned<Floats> kInts;
constexpr hn::RebindToUnsigned<Floats> kUnsigned;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

template <class Lane, class V>
HWY_INLINE VectorOf<Lane> bits_as(V v) {
  return hn::BitCast(hn::Repartition<Lane, Floats>(), v);
}

HWY_INLINE Vector splat(float x) { return hn::Set(kFloats, x); }

/// For a pointer that walks through an unrolled loop. Otherwise the compiler works out every address ahead, and spills
/// them.
template <class T>
HWY_INLINE void keep_in_register(T*& pointer) {
  asm volatile("" : "+r"(pointer));
}

/// A whole vector of an array.
struct Whole {
  int64_t at;
  HWY_INLINE Vector load(const float* array, float /*filler*/ = 1) const { return hn::LoadU(kFloats, array + at); }
  HWY_INLINE void store(Vector v, float* array) const { hn::StoreU(v, kFloats, array + at); }
  HWY_INLINE Vector zero_spare(Vector v) const { return v; }
};

/// The end of an array.
struct Tail {
  int64_t at;
  size_t count;
  HWY_INLINE Vector load(const float* array, float filler = 1) const {
    return hn::LoadNOr(splat(filler), kFloats, array + at, count);
  }
  HWY_INLINE void store(Vector v, float* array) const { hn::StoreN(v, kFloats, array + at, count); }
  HWY_INLINE Vector zero_spare(Vector v) const { return hn::IfThenElseZero(hn::FirstN(kFloats, count), v); }
};

/// Calls `body` with each Whole of `count` elements, and then with the Tail if there is one.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kFloats));
  int64_t at = 0;
  for (; at + lanes <= count; at += lanes) body(Whole{at});
  if (at < count) body(Tail{at, static_cast<size_t>(count - at)});
}

/// Adds the upper half of the lanes to the lower, again and again. So a sum over several vectors, joined in the same
/// way, has the same bits whatever their width.
template <class D>
HWY_INLINE auto sum_by_halves(D /*d*/, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(v);
  } else {
    const hn::Half<D> half;
    return sum_by_halves(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

template <class D, int Count>
HWY_INLINE auto sum_by_halves(D d, hn::Vec<D> (&vectors)[Count]) {
  HWY_UNROLL(4) for (int half = Count / 2; half > 0; half /= 2) {
    HWY_UNROLL(4) for (int j = 0; j < half; ++j) vectors[j] = hn::Add(vectors[j], vectors[j + half]);
  }
  return sum_by_halves(d, vectors[0]);
}

/// Adds up the 128-bit blocks of a vector.
template <class D>
HWY_INLINE auto sum_of_blocks(D /*d*/, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return v;
  } else {
    const hn::Half<D> half;
    return sum_of_blocks(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

/// The sum of each vector's lanes, as the lanes of one.
HWY_INLINE auto sums_of_lanes(const Vector (&v)[4]) {
  const auto fold = [](Vector x, Vector y) TWINRUN_INLINED {
    return hn::Add(hn::InterleaveLower(kFloats, x, y), hn::InterleaveUpper(kFloats, x, y));
  };
  return sum_of_blocks(kFloats, fold(fold(v[0], v[2]), fold(v[1], v[3])));
}

HWY_INLINE auto sums_of_lanes(const Vector (&v)[1]) {
  return hn::Set(hn::FixedTag<float, 1>(), hn::ReduceSum(kFloats, v[0]));
}

/// Sums an array by `add(sum, part)`, in the same order on every instruction set: in 32 lanes, which also hide the
/// latency of the addition.
template <class Add>
HWY_INLINE float sum_in_fixed_order(int64_t count, const Add& add) {
  constexpr int kVectors = 32 / kLanes;
  Vector sums[kVectors];
  HWY_UNROLL(8) for (Vector& sum : sums) sum = splat(0);
  // The vectors take turns at the front. That does not change which of them `sum_by_halves` pairs.
  for_each_vector(count, [&](auto part) TWINRUN_INLINED {
    const Vector next = add(sums[0], part);
    HWY_UNROLL(8) for (int j = 0; j + 1 < kVectors; ++j) sums[j] = sums[j + 1];
    sums[kVectors - 1] = next;
  });
  return sum_by_halves(kFloats, sums);
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
