// A few rows of float32 by a B that is read once, where it lies, and may have 16 bits.
#if defined(TWINRUN_GEMM_FEW_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_GEMM_FEW_ROWS_INL_H
#undef TWINRUN_GEMM_FEW_ROWS_INL_H
#else
#define TWINRUN_GEMM_FEW_ROWS_INL_H
#endif

#include "backends/cpu/gemm/tile-inl.h"
#include "backends/cpu/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

/// Their accumulators, a vector of each and one of B fit in the registers.
constexpr int kFewRows = kIsAvx512 ? 4 : 3;

template <DType Type>
using Stored = std::conditional_t<Type == DType::f32, float, uint16_t>;

/// Spare lanes are 0. float16 requires `kConvertsFloat16`.
template <DType Type, class Part>
HWY_INLINE Vector load_widened(const Stored<Type>* x, Part part) {
  if constexpr (Type == DType::f32) {
    return part.load(x, 0);
  } else {
    using Half = std::conditional_t<Type == DType::f16, hwy::float16_t, hwy::bfloat16_t>;
    return hn::PromoteTo(kFloats, hn::BitCast(kLanesOf<Half>, load(x, part)));
  }
}

/// Calls `body.template operator()<Count>()` with a count from 1 to `Most`.
template <int Most, class Body>
HWY_INLINE void with_count(int64_t count, const Body& body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_count<Most - 1>(count, body);
  }
  body.template operator()<Most>();
}

template <DType Type>
struct StreamedMatrix {
  const Stored<Type>* data;
  int64_t stride;
  /// Each read prefetches what lies so many elements further on.
  int64_t ahead;
};

/// sums = a[Rows, k] × b[k, the columns of `first` and of the whole vectors after it], term by term from zero.
template <DType Type, int Rows, int Vectors, class Part>
HWY_INLINE void multiply_few_rows(const float* const* a, StreamedMatrix<Type> b, int64_t k, Part first,
                                  Vector (&sums)[Rows][Vectors]) {
  constexpr int kInLine = 64 / (kLanes * sizeof(Stored<Type>));
  map_tile(sums, sums, [](const Vector&) HWY_ATTR { return splat(0); });
  for (int64_t term = 0; term < k; ++term, b.data += b.stride) {
    Vector factors[Rows];
    HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) factors[i] = splat(a[i][term]);
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      if (j % kInLine == 0) __builtin_prefetch(b.data + first.at + j * kLanes + b.ahead, 0, 2);
      const Vector row = load_widened<Type>(b.data + j * kLanes, first);
      HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) sums[i][j] = hn::MulAdd(factors[i], row, sums[i][j]);
    }
  }
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
