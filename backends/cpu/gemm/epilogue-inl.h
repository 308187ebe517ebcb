// An Epilogue, less its activation, on a tile in registers. Denormals are flushed meanwhile.
#if defined(TWINRUN_GEMM_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_GEMM_EPILOGUE_INL_H
#undef TWINRUN_GEMM_EPILOGUE_INL_H
#else
#define TWINRUN_GEMM_EPILOGUE_INL_H
#endif

#include "backends/cpu/gemm/tile-inl.h"
#include "backends/cpu/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

template <int Rows, int Vectors, class Last>
HWY_INLINE void scale_columns(Vector (&tile)[Rows][Vectors], const float* factors, Last last) {
  for_each_in_tile(tile, factors, 0, last,
                   [](Vector& y, const float* row, auto part) HWY_ATTR { y = hn::Mul(y, part.load(row)); });
}

template <int Rows, int Vectors, class Last>
HWY_INLINE void add_rows(Vector (&tile)[Rows][Vectors], const float* rows, int64_t stride, Last last) {
  for_each_in_tile(tile, rows, stride, last,
                   [](Vector& y, const float* row, auto part) HWY_ATTR { y = hn::Add(y, part.load(row)); });
}

template <int Rows, int Vectors, class Last>
HWY_INLINE void add_byte_rows(const Epilogue& e, int64_t top, Vector (&tile)[Rows][Vectors], Last last) {
  const Epilogue::ByteAddend& given = e.byte_addend;
  const Vector least = splat(given.least), most = splat(given.most), unit = splat(given.unit),
               scale = splat(given.scale), zero = splat(given.zero);
  const auto add = [&]<class Byte>(Byte) TWINRUN_INLINED {
    for_each_in_tile(tile, e.addend.row<Byte>(top), e.addend.stride, last,
                     [&](Vector& y, const Byte* row, auto part) TWINRUN_INLINED {
                       const Vector other = hn::Mul(hn::Sub(load_bytes<Byte>(row, part), zero), scale);
                       y = in_register(hn::MulAdd(hn::Round(at_most(at_least(y, least), most)), unit, other));
                     });
  };
  e.addend.dtype == DType::u8 ? add(uint8_t{}) : add(int8_t{});
}

/// Adding this rounds, and leaves the integer in the lowest bits.
constexpr float kRounder = 0x1.8p23F;

/// Clamps to unsigned bytes less the zero point, and measures what that changes.
template <int Rows, int Vectors, class Last>
HWY_INLINE void clip_tile(const Epilogue::Quantizer& q, Vector (&tile)[Rows][Vectors], Last last) {
  // Whatever does not round to a byte, NaN included, leaves a higher bit set.
  const auto offset = hn::Sub(hn::Set(kInts, q.zero), hn::BitCast(kInts, splat(kRounder)));
  auto bits = hn::Zero(kInts);
  for_each_in_tile(tile, static_cast<const float*>(nullptr), 0, last, [&](Vector y, const float*, auto part) HWY_ATTR {
    bits = hn::Or(bits, hn::Add(hn::BitCast(kInts, hn::Add(part.zero_spare(y), splat(kRounder))), offset));
  });
  if (HWY_LIKELY(hn::AllTrue(kInts, hn::Eq(hn::ShiftRight<8>(bits), hn::Zero(kInts))))) return;
  float steps[Rows * Vectors * kLanes];
  for_each_in_tile(tile, &steps[0], Vectors * kLanes, last,
                   [](Vector y, float* row, auto part) HWY_ATTR { Whole{part.at}.store(part.zero_spare(y), row); });
  for (int row = 0; row < Rows; ++row)
    q.clipping->add(&steps[row * Vectors * kLanes], q.clipping_factor, Vectors * kLanes, q.zero);
  clamp_tile(tile, static_cast<float>(-q.zero), static_cast<float>(255 - q.zero));
}

template <int Rows, int Vectors, class Last>
HWY_INLINE void store_floats(const Epilogue& e, int64_t top, Vector (&tile)[Rows][Vectors], Last last) {
  for_each_in_tile(tile, e.result.row<float>(top), e.result.stride, last,
                   [](Vector y, float* row, auto part) HWY_ATTR { part.store(y, row); });
}

/// As the result's type, whichever that is.
template <int Rows, int Vectors, class Last>
HWY_INLINE void store_converted(const Epilogue& e, int64_t top, Vector (&tile)[Rows][Vectors], Last last) {
  const auto store_as = [&]<class T>(T, const auto& body) TWINRUN_INLINED {
    for_each_in_tile(tile, e.result.row<T>(top), e.result.stride, last, body);
  };
  if (e.result.dtype == DType::f32) return store_floats(e, top, tile, last);
  if (e.result.dtype == DType::bf16 && has_native_bf16())
    return store_as(uint16_t{},
                    [](Vector y, uint16_t* row, auto part) HWY_ATTR { store(to_bf16_natively(y), row, part); });
  if (e.result.dtype == DType::bf16)
    return store_as(uint16_t{},
                    [](Vector y, uint16_t* row, auto part) HWY_ATTR { store_rounded<hwy::bfloat16_t>(y, row, part); });
  const Epilogue::Quantizer& q = e.quantizer;
  if (q.factor != nullptr) scale_columns(tile, q.factor, last);
  if (q.clipping != nullptr) {
    clip_tile(q, tile, last);
  } else if (q.factor != nullptr) {
    const auto lowest = static_cast<float>((e.result.dtype == DType::i8 ? -128 : 0) - q.zero);
    clamp_tile(tile, lowest, lowest + 255);
  }
  if constexpr (kIsAvx512 && Vectors == 4 && std::is_same_v<Last, Whole>) {
    HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) store_as_bytes(tile[i], q.zero, e.result.row<uint8_t>(top + i));
    return;
  }
  store_as(uint8_t{}, [zero = hn::Set(kInts, q.zero)](Vector y, uint8_t* row, auto part)
                          HWY_ATTR { store_bytes(y, zero, row, part); });
}

/// For the rows from `top` on. `last` is the last vector of a row. Without `Converts`, the result must be float32.
template <bool Converts, int Rows, int Vectors, class Last>
HWY_INLINE void apply_to_tile(const Epilogue& e, int64_t top, Vector (&tile)[Rows][Vectors], Last last) {
  if (e.alpha != 1) map_tile(tile, tile, [alpha = e.alpha](Vector y) HWY_ATTR { return hn::Mul(y, splat(alpha)); });
  if (e.bias != nullptr) add_rows(tile, e.bias, 0, last);
  if (e.addend.data != nullptr) {
    for_each_in_tile(tile, e.addend.row<float>(top), e.addend.stride, last,
                     [beta = splat(e.beta)](Vector& y, const float* row, auto part)
                         HWY_ATTR { y = hn::MulAdd(part.load(row), beta, y); });
  }
  clamp_tile(tile, e.low, e.high);
  if constexpr (Converts) {
    store_converted(e, top, tile, last);
  } else {
    store_floats(e, top, tile, last);
  }
}

template <bool Converts, int Rows, int Vectors, class Last>
HWY_INLINE void apply_to_tile(const Epilogue& e, int64_t top, VectorOf<int32_t> (&integers)[Rows][Vectors], Last last) {
  Vector tile[Rows][Vectors];
  map_tile(integers, tile, [](VectorOf<int32_t> y) HWY_ATTR { return hn::ConvertTo(kFloats, y); });
  if (e.row_scale != nullptr) {
    for_each_in_tile(tile, e.row_scale + top, 1, last,
                     [](Vector& y, const float* factor, auto) HWY_ATTR { y = hn::Mul(y, splat(*factor)); });
  }
  if (e.result.dtype != DType::f32) {
    for_each_in_tile(tile, e.scale, 0, last, [bias = e.bias](Vector& y, const float* row, auto part) HWY_ATTR {
      y = hn::MulAdd(y, part.load(row), part.load(bias));
    });
  } else {
    // One by one, they round as the model's own Mul and Add do.
    scale_columns(tile, e.scale, last);
    add_rows(tile, e.bias, 0, last);
  }
  if (e.addend.data != nullptr && e.addend.dtype == DType::f32) {
    add_rows(tile, e.addend.row<float>(top), e.addend.stride, last);
  } else if (e.addend.data != nullptr) {
    add_byte_rows(e, top, tile, last);
  }
  clamp_tile(tile, e.low, e.high);
  store_converted(e, top, tile, last);
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
