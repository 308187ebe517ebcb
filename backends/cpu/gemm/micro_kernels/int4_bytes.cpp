#include "backends/cpu/gemm/micro_kernels/int4_bytes.h"

#include "backends/cpu/machine.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/int4_bytes.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/micro_kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

using Ints = VectorOf<int32_t>;

bool round_row(const BlockFormat& format, const float* x, int64_t k, ByteBlock* blocks, int64_t count) {
  constexpr int kVectors = kByteBlock / kLanes;
  const hn::FixedTag<uint8_t, 16> sixteen;
  // The low halves of a word's bytes are the even fields of eight.
  const auto by_half = hn::Dup128VecFromValues(sixteen, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
  const int32_t factor = format.has_zero_points() ? -1 : -format.middle();
  Vector poison = splat(0);
  for (ByteBlock& block : std::span(blocks, count)) {
    Vector values[kVectors], peaks = splat(0);
    HWY_UNROLL(8) for (int j = 0; j < kVectors; ++j, k -= kLanes) {
      values[j] = k >= kLanes ? Whole{0}.load(x) : k > 0 ? Tail{0, static_cast<size_t>(k)}.load(x, 0) : splat(0);
      x += kLanes;
      peaks = hn::Max(peaks, hn::Abs(values[j]));
      poison = hn::Or(poison, hn::Sub(values[j], values[j]));
    }
    const float peak = hn::ReduceMax(kFloats, peaks);
    const Vector steps_per_unit = splat(peak > kLeastByteBlockPeak ? kMostByteSteps / peak : 0);
    auto* bytes = reinterpret_cast<uint8_t*>(block.steps.data());
    Ints sum = hn::Zero(kInts);
    HWY_UNROLL(8) for (int j = 0; j < kVectors; ++j) {
      const Ints steps = hn::NearestInt(hn::Mul(values[j], steps_per_unit));
      sum = hn::Add(sum, steps);
      store(hn::TruncateTo(kLanesOf<uint8_t>, hn::BitCast(kUnsigned, steps)), bytes, Whole{j * kLanes});
    }
    for (int at = 0; format.bits == 4 && at < kByteBlock; at += 16)
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(sixteen, bytes + at), by_half), sixteen, bytes + at);
    block.scale = peak / kMostByteSteps;
    block.offset = static_cast<int32_t>(int64_t{factor} * hn::ReduceSum(kInts, sum));
  }
  return hn::AllFalse(kFloats, hn::IsNaN(poison));
}

/// With dot products of bytes, the sums start from their offsets.
struct QuadDots {
  static HWY_INLINE Ints start(Ints offset) { return offset; }
  static HWY_INLINE void add(Ints& sum, Ints fields, VectorOf<int8_t> steps) {
    add_int8_dots(sum, bits_as<uint8_t>(fields), steps);
  }
  static HWY_INLINE Ints finish(Ints sum, Ints /*offset*/) { return sum; }
};

/// Without those they have 16 bits, which hold a block's products with fields of 4 bits.
struct PairDots {
  static HWY_INLINE Ints start(Ints /*offset*/) { return hn::Zero(kInts); }
  static HWY_INLINE void add(Ints& sum, Ints fields, VectorOf<int8_t> steps) {
    const hn::Repartition<int16_t, Floats> shorts;
    add_shorts_in_place(sum, hn::SatWidenMulPairwiseAdd(shorts, bits_as<uint8_t>(fields), steps));
  }
  static HWY_INLINE Ints finish(Ints sum, Ints offset) {
    const auto ones = hn::Set(hn::Repartition<int16_t, Floats>(), 1);
    return hn::Add(hn::WidenMulPairwiseAdd(kInts, bits_as<int16_t>(sum), ones), offset);
  }
};

/// The integer sums fill the registers, so the scaled ones are added up in memory.
template <class Dots, int Bits, bool HasZeroPoints, int Rows, int Vectors>
HWY_NOINLINE void multiply_byte_tile(const GemmBlock& p, int64_t top) {
  constexpr int64_t kWidth = Vectors * kLanes, kWords = kByteBlock * Bits / 32;
  const int64_t parts = p.format->block_size / kByteBlock, count = p.a.stride * sizeof(Word) / sizeof(ByteBlock);
  const ByteBlock* rows[Rows];
  HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) rows[i] = reinterpret_cast<const ByteBlock*>(p.a.row(top + i));
  Vector totals[Rows][Vectors];
  map_tile(totals, totals, [](const Vector&) HWY_ATTR { return splat(0); });
  const Ints mask = hn::Set(kInts, 0x0F0F0F0F);
  BlockWalk weights(*p.format, p.b, kWidth);
  for (int64_t block = 0, part = 0; block < count; ++block) {
    const auto offset = [&](int i, int j) TWINRUN_INLINED {
      const Ints own = hn::Set(kInts, rows[i][block].offset);
      return HasZeroPoints ? hn::Mul(own, weights.whole_zero_points(j)) : own;
    };
    Ints sums[Rows][Vectors];
    HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) sums[i][j] = Dots::start(offset(i, j));
    }
    const Word* words = weights.fields() + part * kWords * kWidth;
    HWY_UNROLL(8) for (int step = 0; step < kByteBlock / 4; ++step) {
      Ints fields[Vectors];
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
        const Word* own = words + step * Bits / 8 * kWidth + j * kLanes;
        fields[j] = Bits == 8       ? stream_words<int32_t>(own)
                    : step % 2 == 0 ? hn::And(stream_words<int32_t>(own), mask)
                                    : hn::And(hn::ShiftRight<4>(load_words<int32_t>(own)), mask);
      }
      HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
        const auto steps = splat_word<int8_t>(as_words(rows[i][block].steps.data()) + step);
        HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) Dots::add(sums[i][j], fields[j], steps);
      }
      // Otherwise the compiler keeps words for their other halves, and spills the sums.
      keep_in_register(words);
    }
    Vector scales[Vectors];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) scales[j] = weights.scales(j);
    HWY_UNROLL(8) for (int i = 0; i < Rows; ++i) {
      const Vector scale = splat(rows[i][block].scale);
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
        const Vector sum = hn::ConvertTo(kFloats, Dots::finish(sums[i][j], offset(i, j)));
        totals[i][j] = hn::MulAdd(hn::Mul(sum, scales[j]), scale, totals[i][j]);
      }
    }
    if (++part == parts) {
      part = 0;
      weights.next();
    }
  }
  for_each_in_tile(totals, p.accumulators + top * p.accumulator_stride, p.accumulator_stride,
                   Whole{(Vectors - 1) * kLanes},
                   [](Vector total, Word* row, Whole part) HWY_ATTR { store_words(total, row + part.at); });
}

constexpr int kByteTileRows = kIsAvx512 ? 6 : 4;

template <class Dots, int Bits, bool HasZeroPoints>
void multiply_byte_tiles(const GemmBlock& p) {
  with_count<kTileVectors>(p.b_stride / kLanes, [&]<int Vectors>() HWY_ATTR {
    int64_t top = 0;
    for (; top + kByteTileRows <= p.m; top += kByteTileRows)
      multiply_byte_tile<Dots, Bits, HasZeroPoints, kByteTileRows, Vectors>(p, top);
    for (; top + 2 <= p.m; top += 2) multiply_byte_tile<Dots, Bits, HasZeroPoints, 2, Vectors>(p, top);
    if (top < p.m) multiply_byte_tile<Dots, Bits, HasZeroPoints, 1, Vectors>(p, top);
  });
}

template <class Dots, int Bits>
void run_bytes(const GemmBlock& p) {
  (p.format->has_zero_points() ? multiply_byte_tiles<Dots, Bits, true> : multiply_byte_tiles<Dots, Bits, false>)(p);
}

/// `run` is null for fields that this processor cannot multiply.
MicroKernel describe_bytes(int bits, bool has_quad_dots) {
  MicroKernel kernel{.a_type = DType::i8,
                     .b_type = DType::i4,
                     .accumulator_type = DType::f32,
                     .tile_rows = kByteTileRows,
                     .panel_width = kTileVectors * kLanes,
                     .lanes = kLanes,
                     .run = bits == 4 ? run_bytes<PairDots, 4> : nullptr,
                     .most_k = INT64_MAX,
                     .takes_zero_points = true};
  if constexpr (kMayHaveByteDots) {
    if (has_quad_dots) kernel.run = bits == 4 ? run_bytes<QuadDots, 4> : run_bytes<QuadDots, 8>;
  }
  return kernel;
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(round_row);
HWY_EXPORT(describe_bytes);

bool round_to_byte_blocks(const BlockFormat& format, const float* x, int64_t k, ByteBlock* blocks, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(round_row)(format, x, k, blocks, count);
}

std::optional<MicroKernel> offer_int4_bytes() { return HWY_DYNAMIC_DISPATCH(describe_bytes)(4, has_byte_dots()); }

std::optional<MicroKernel> offer_int8_bytes() {
  const MicroKernel kernel = HWY_DYNAMIC_DISPATCH(describe_bytes)(8, has_byte_dots());
  return kernel.run != nullptr ? std::optional(kernel) : std::nullopt;
}

}  // namespace twinrun::cpu::simd
#endif
