#include "backends/cpu/simd/words.h"

#include <cstring>

#include "backends/cpu/simd/fetcher.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/words.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/narrowing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<int16_t, Floats> kShorts;

/// A user's bytes need not be aligned.
HWY_INLINE Vector splat_word(const float* word) {
  float bits = 0;
  std::memcpy(&bits, static_cast<const void*>(word), sizeof(bits));
  return splat(bits);
}

/// The even or the odd bytes, as 16-bit numbers.
template <class Short, bool IsOdd>
HWY_INLINE auto half_of(Vector words) {
  const auto pairs = hn::BitCast(hn::Repartition<Short, Floats>(), words);
  if constexpr (IsOdd) return hn::BitCast(kShorts, hn::ShiftRight<8>(pairs));
  return hn::BitCast(kShorts, hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)));
}

/// The instruction that multiplies bytes without VNNI saturates, so they are widened first.
template <bool IsOdd, int Rows, int Vectors>
HWY_INLINE void add_widened_products(Vector (&sums)[Rows][Vectors], const float* const* a, int64_t tap,
                                     const float* b) {
  hn::Vec<decltype(kShorts)> row[Vectors];
  HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) row[j] = half_of<int16_t, IsOdd>(hn::LoadU(kFloats, b + j * kLanes));
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
    const auto factor = half_of<uint16_t, IsOdd>(splat_word(a[i] + tap));
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      sums[i][j] =
          hn::BitCast(kFloats, hn::Add(hn::BitCast(kInts, sums[i][j]), hn::WidenMulPairwiseAdd(kInts, factor, row[j])));
    }
  }
}

/// The even or the odd bfloat16 numbers, as float32.
template <bool IsOdd>
HWY_INLINE Vector floats_of(Vector words) {
  const auto pairs = hn::BitCast(kInts, words);
  return hn::BitCast(kFloats, IsOdd ? hn::ShiftLeft<16>(hn::ShiftRight<16>(pairs)) : hn::ShiftLeft<16>(pairs));
}

template <Words Kind>
HWY_INLINE void add_dot(Vector& sum, Vector a, Vector b) {
  if constexpr (Kind == Words::bf16)
    sum = hn::MulAdd(floats_of<false>(a), floats_of<false>(b), hn::MulAdd(floats_of<true>(a), floats_of<true>(b), sum));
  if constexpr (Kind == Words::safe_bytes) {
    const auto pairs = hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(hn::Repartition<uint8_t, Floats>(), a),
                                                  hn::BitCast(hn::Repartition<int8_t, Floats>(), b));
    sum = hn::BitCast(kFloats,
                      hn::Add(hn::BitCast(kInts, sum), hn::WidenMulPairwiseAdd(kInts, pairs, hn::Set(kShorts, 1))));
  }
#if HWY_TARGET == HWY_AVX3
  // In assembly for the same reason as add_byte_dots.
  if constexpr (Kind == Words::bf16_native) asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  if constexpr (Kind == Words::bytes_on_vnni) add_byte_dots(sum, a, b);
#endif
}

template <Words Kind, int Rows, int Vectors>
HWY_INLINE void add_products(Vector (&sums)[Rows][Vectors], const float* const* a, int64_t tap, const float* b) {
  if constexpr (Kind == Words::bytes) {
    add_widened_products<false>(sums, a, tap, b);
    add_widened_products<true>(sums, a, tap, b);
  } else {
    Vector row[Vectors];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) row[j] = hn::LoadU(kFloats, b + j * kLanes);
    HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
      const Vector factor = splat_word(a[i] + tap);
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) add_dot<Kind>(sums[i][j], factor, row[j]);
    }
  }
}

constexpr bool is_native(Words kind) { return kind == Words::bf16_native || kind == Words::bytes_on_vnni; }

/// That pays where the sums are fast, and would double the code for the other kinds and for parts of vectors.
HWY_INLINE bool finishes_in_registers(const WordProduct& p) {
  return p.finish != nullptr && is_native(p.kind) && p.columns == p.width;
}

HWY_INLINE void fetch(const ColdRows& cold, int64_t top, int64_t rows) {
  for (int64_t at = 0; at < cold.bytes; at += kLine * sizeof(float)) {
    HWY_UNROLL(8)
    for (int64_t i = 0; i < rows; ++i) __builtin_prefetch(cold.start + (top + i) * cold.stride + at, 0, 2);
  }
}

template <Words Kind, int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const WordProduct& p, int64_t top, int64_t count, Fetcher& fetcher) {
  constexpr int64_t kWidth = Vectors * kLanes;
  for (; count > 0; --count, top += Rows) {
    const float* a[Rows];
    Vector sums[Rows][Vectors];
    HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
      a[i] = p.a.data + (p.a.starts != nullptr ? p.a.starts[top + i] : (top + i) * p.a.stride);
      const float* initial = p.initial + (top + i) * p.initial_stride;
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::LoadU(kFloats, initial + j * kLanes);
    }
    for (const ColdRows& cold : p.cold) fetch(cold, top, Rows);

    const float* b = p.b;
    const int64_t *tap = p.a.taps != nullptr ? p.a.taps : kConsecutive.data(), *end = tap + p.depth;
    const Fetcher::Share share = fetcher.next_share();
    const float* upcoming = share.start;
    for (const int64_t* last = tap + share.groups * kGroup; tap != last; tap += kGroup, upcoming += share.stride) {
      __builtin_prefetch(upcoming, 0, 2);
      HWY_UNROLL(1)
      for (int64_t line = 1; line < share.lines; ++line) __builtin_prefetch(upcoming + line * kLine, 0, 2);
      HWY_UNROLL(2) for (int k = 0; k < kGroup; ++k, b += kWidth) add_products<Kind>(sums, a, tap[k], b);
    }
    HWY_UNROLL(1) for (; tap != end; ++tap, b += kWidth) add_products<Kind>(sums, a, *tap, b);

    constexpr Whole kLast{kWidth - kLanes};
    if constexpr (is_native(Kind)) {
      if (finishes_in_registers(p)) {
        finish_tile<Kind == Words::bytes_on_vnni>(*p.finish, top, sums, kLast);
        continue;
      }
    }
    for_each_sum(sums, p.sums + top * p.sums_stride, p.sums_stride, kLast,
                 [](Vector sum, float* row, Whole part) HWY_ATTR { part.store(sum, row); });
  }
}

/// Safe bytes need two more registers, for the pairs and for the ones that add them up.
constexpr int tile_rows(Words kind, int vectors) {
  return kind == Words::safe_bytes && kTileVectors == 2 && vectors == 2 ? 4 : kTileRows;
}

template <Words Kind, int Vectors, int Rows = tile_rows(Kind, Vectors)>
HWY_INLINE void multiply_tiles_of(int64_t rows, const WordProduct& p, int64_t top, int64_t count, Fetcher& fetcher) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tiles_of<Kind, Vectors, Rows - 1>(rows, p, top, count, fetcher);
  }
  multiply_tiles<Kind, Rows, Vectors>(p, top, count, fetcher);
}

template <Words Kind, int Vectors = kTileVectors>
HWY_INLINE void multiply_in_tiles(const WordProduct& p) {
  if constexpr (Vectors > 1) {
    if (p.width < Vectors * kLanes) return multiply_in_tiles<Kind, Vectors - 1>(p);
  }
  constexpr int kRows = tile_rows(Kind, Vectors);
  const int64_t tiles = (p.rows + kRows - 1) / kRows, least = p.rows / tiles, taller = p.rows % tiles;
  Fetcher fetcher(p.upcoming, tiles, p.depth / kGroup);
  if (taller > 0) multiply_tiles_of<Kind, Vectors>(least + 1, p, 0, taller, fetcher);
  multiply_tiles_of<Kind, Vectors>(least, p, taller * (least + 1), tiles - taller, fetcher);
}

void multiply_by_kind(const WordProduct& p) {
#if HWY_TARGET == HWY_AVX3
  if (p.kind == Words::bf16_native) return multiply_in_tiles<Words::bf16_native>(p);
  if (p.kind == Words::bytes_on_vnni) return multiply_in_tiles<Words::bytes_on_vnni>(p);
#endif
  if (p.kind == Words::bf16) return multiply_in_tiles<Words::bf16>(p);
  if (p.kind == Words::safe_bytes) return multiply_in_tiles<Words::safe_bytes>(p);
  multiply_in_tiles<Words::bytes>(p);
}

void multiply_and_finish(const WordProduct& p) {
  multiply_by_kind(p);
  if (p.finish != nullptr && !finishes_in_registers(p)) finish({p.sums, p.rows, p.columns, p.width}, *p.finish);
}

void subtract_from_rows(float* sums, int64_t rows, int64_t width, const int32_t* factors, const float* totals) {
  for (int64_t row = 0; row < rows; ++row, sums += width) {
    const auto total = hn::BitCast(kInts, hn::LoadU(kFloats, totals + row * kLanes));
    for (Whole part{0}; part.at < width; part.at += kLanes) {
      const auto multiple = hn::Mul(total, hn::LoadU(kInts, factors + part.at));
      part.store(hn::BitCast(kFloats, hn::Sub(hn::BitCast(kInts, part.load(sums)), multiple)), sums);
    }
  }
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(multiply_and_finish);
HWY_EXPORT(subtract_from_rows);

void multiply_words(const WordProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_and_finish)(product); }

void subtract_multiples(float* sums, int64_t rows, int64_t width, const int32_t* factors, const float* totals) {
  HWY_DYNAMIC_DISPATCH(subtract_from_rows)(sums, rows, width, factors, totals);
}

}  // namespace twinrun::cpu::simd
#endif
