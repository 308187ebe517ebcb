// Passes over a tile of accumulators that is held in registers.
#if defined(TWINRUN_GEMM_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TWINRUN_GEMM_TILE_INL_H
#undef TWINRUN_GEMM_TILE_INL_H
#else
#define TWINRUN_GEMM_TILE_INL_H
#endif

#include <cstring>

#include "backends/cpu/gemm/micro_kernel.h"
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {

/// A tile of six rows fills three quarters of the vector registers.
constexpr int kTileRows = 6, kTileVectors = kVectorRegisters / 8;

/// Calls `body(vector, row, part)`, where `row` walks down a matrix with the tile. `last` is the last vector of a row.
template <class V, int Rows, int Vectors, class Row, class Last, class Body>
HWY_INLINE void for_each_in_tile(V (&tile)[Rows][Vectors], Row row, int64_t stride, Last last, const Body& body) {
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i, row += stride) {
    keep_in_register(row);
    HWY_UNROLL(8) for (int j = 0; j + 1 < Vectors; ++j) body(tile[i][j], row, Whole{j * kLanes});
    body(tile[i][Vectors - 1], row, last);
  }
}

template <class From, class To, int Rows, int Vectors, class Change>
HWY_INLINE void map_tile(From (&from)[Rows][Vectors], To (&to)[Rows][Vectors], const Change& change) {
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
    HWY_UNROLL(8) for (int j = 0; j < Vectors; ++j) to[i][j] = change(from[i][j]);
  }
}

template <int Rows, int Vectors>
HWY_INLINE void clamp_tile(Vector (&tile)[Rows][Vectors], float low, float high) {
  if (low != -INFINITY) map_tile(tile, tile, [low](Vector y) HWY_ATTR { return at_least(y, splat(low)); });
  if (high != INFINITY) map_tile(tile, tile, [high](Vector y) HWY_ATTR { return at_most(y, splat(high)); });
}

/// A vector of words, as lanes of their elements. Words need not be aligned.
template <class Lane>
HWY_INLINE VectorOf<Lane> load_words(const Word* words) {
  return bits_as<Lane>(hn::LoadU(hn::Repartition<uint8_t, Floats>(), reinterpret_cast<const uint8_t*>(words)));
}
/// In words. The hardware's own prefetching stops at the end of each page.
constexpr int64_t kStreamedAhead = 4096 / sizeof(Word);
/// For a long walk through memory.
template <class Lane>
HWY_INLINE VectorOf<Lane> stream_words(const Word* words) {
  __builtin_prefetch(words + kStreamedAhead);
  return load_words<Lane>(words);
}
template <class V>
HWY_INLINE void store_words(V v, Word* words) {
  hn::StoreU(bits_as<uint8_t>(v), hn::Repartition<uint8_t, Floats>(), reinterpret_cast<uint8_t*>(words));
}
template <class Lane>
HWY_INLINE VectorOf<Lane> splat_word(const Word* word) {
  float bits = 0;
  std::memcpy(&bits, word, sizeof(bits));
  return bits_as<Lane>(splat(bits));
}

}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
