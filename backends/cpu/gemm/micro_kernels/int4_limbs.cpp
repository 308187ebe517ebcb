// A GEMV for weights without zero points. Making floats of the weights takes longer than reading them, so the row is
// turned into integers instead: 24 bits each, as many as a float32 has, in three limbs of a signed byte. That pays only
// with VNNI. The row must be finite.
#include <algorithm>
#include <bit>

#include "backends/cpu/gemm/micro_kernels/int4.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/int4_limbs.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/micro_kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// A packed row is the limbs of all its blocks, and then one of these for each.
struct LimbBlock {
  /// The worth of the lowest limb.
  float unit;
  /// Where the sums of the lower two limbs and of the highest start, since the fields are multiplied unsigned.
  int32_t low_start, high_start;
};

constexpr int kLimbs = 3;
using Ints = VectorOf<int32_t>;

constexpr hn::FixedTag<float, 4> kFour;
constexpr hn::RebindToSigned<decltype(kFour)> kFourInts;

/// The least normal power of two that keeps a block within three signed bytes, which end at 0x7F7F7F.
float unit_for(const float* x, int64_t count) {
  auto peak = hn::Zero(kFour);
  for (int64_t at = 0; at < count; at += 4) peak = hn::Max(peak, hn::Abs(hn::LoadU(kFour, x + at)));
  const int32_t exponent = (std::bit_cast<int32_t>(hn::ReduceMax(kFour, peak)) + 0x20000) >> 23;
  return std::bit_cast<float>(std::max(exponent - 22, 1) << 23);
}

/// Four numbers that meet the fields in the bytes of one word become a word for each limb, and a spare one.
void split_blocks(float* x, int64_t blocks, int64_t block_size, int bits, LimbBlock* described) {
  const auto by_limb = hn::Dup128VecFromValues(kFourInts, 0x0C080400, 0x0D090501, 0x0E0A0602, -1);
  // Adding this carries wherever a lower byte, read as signed, is negative.
  const auto carries = hn::Set(kFourInts, 0x8080);
  for (int64_t block = 0; block < blocks; ++block, x += block_size) {
    const float unit = unit_for(x, block_size);
    const auto per_unit = hn::Set(kFour, 1 / unit);
    auto lows = hn::Zero(kFourInts), highs = lows;
    const auto split = [&](auto numbers, float* words) HWY_ATTR {
      const auto whole = hn::NearestInt(hn::Mul(numbers, per_unit));
      const auto carried = hn::Add(whole, carries), high = hn::ShiftRight<16>(carried);
      highs = hn::Add(highs, high);
      lows = hn::Add(lows, hn::Sub(whole, hn::ShiftLeft<16>(high)));
      hn::StoreU(hn::BitCast(kFour, hn::TableLookupBytesOr0(hn::Xor(carried, carries), by_limb)), kFour, words);
    };
    for (int64_t at = 0; at < block_size; at += 8) {
      const auto first = hn::LoadU(kFour, x + at), second = hn::LoadU(kFour, x + at + 4);
      split(bits == 4 ? hn::ConcatEven(kFour, second, first) : first, x + at);
      split(bits == 4 ? hn::ConcatOdd(kFour, second, first) : second, x + at + 4);
    }
    const int32_t middle = 1 << (bits - 1);
    described[block] = {unit, -middle * hn::ReduceSum(kFourInts, lows), -middle * hn::ReduceSum(kFourInts, highs)};
  }
}

/// For the fields at one place in each byte.
template <int Bits, int Vectors>
HWY_INLINE void add_dots(Ints (&sums)[kLimbs][Vectors], const Ints (&row)[Vectors], int shift, const Word* limbs) {
  const Ints mask = hn::Set(kInts, Bits == 4 ? 0x0F0F0F0F : -1);
  Ints fields[Vectors];
  HWY_UNROLL(4)
  for (int j = 0; j < Vectors; ++j) fields[j] = hn::And(hn::ShiftRightSame(row[j], shift), mask);
  HWY_UNROLL(4) for (int limb = 0; limb < kLimbs; ++limb) {
    const auto factor = splat_word<int8_t>(limbs + limb);
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) add_int8_dots(sums[limb][j], bits_as<uint8_t>(fields[j]), factor);
  }
}

int64_t blocks_in(int64_t k, const BlockFormat* format) { return (k + format->block_size - 1) / format->block_size; }

int64_t limb_words(int64_t k, const BlockFormat* format) {
  return blocks_in(k, format) * (format->block_size + sizeof(LimbBlock) / sizeof(Word));
}

void split_rows(const GemmBlock& p, Word* packed) {
  const int64_t blocks = blocks_in(p.k, p.format), size = p.format->block_size;
  for (int64_t row = 0; row < p.m; ++row, packed += limb_words(p.k, p.format)) {
    Word* const end = packed + blocks * size;
    std::fill(std::copy_n(p.a.row(row), p.k, packed), end, Word{});
    split_blocks(reinterpret_cast<float*>(packed), blocks, size, p.format->bits, reinterpret_cast<LimbBlock*>(end));
  }
}

template <int Bits, int Vectors = kTileVectors>
void multiply_by_limbs(const GemmBlock& p, int64_t top) {
  if constexpr (Vectors > 1) {
    if (p.b_stride < Vectors * kLanes) return multiply_by_limbs<Bits, Vectors - 1>(p, top);
  }
  constexpr int64_t kWidth = Vectors * kLanes;
  Vector results[Vectors];
  HWY_UNROLL(4) for (Vector& result : results) result = splat(0);
  const int64_t blocks = blocks_in(p.k, p.format), words = p.format->field_rows();
  const Word* limbs = p.a.row(top);
  BlockWalk weights(*p.format, p.b, kWidth);
  for (const LimbBlock& block :
       std::span(reinterpret_cast<const LimbBlock*>(limbs + blocks * p.format->block_size), blocks)) {
    const Word* next = weights.fields();
    Ints sums[kLimbs][Vectors];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      sums[0][j] = hn::Set(kInts, block.low_start);
      sums[1][j] = hn::Zero(kInts);
      sums[2][j] = hn::Set(kInts, block.high_start);
    }
    for (int64_t word = 0; word < words; ++word, next += kWidth) {
      Ints row[Vectors];
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) row[j] = stream_words<int32_t>(next + j * kLanes);
      HWY_UNROLL(2) for (int shift = 0; shift < 8; shift += Bits, limbs += 4) add_dots<Bits>(sums, row, shift, limbs);
    }
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      const Vector low = hn::ConvertTo(kFloats, hn::Add(sums[0][j], hn::ShiftLeft<8>(sums[1][j])));
      const Vector sum =
          hn::Mul(hn::MulAdd(hn::ConvertTo(kFloats, sums[2][j]), splat(0x1p16F), low), splat(block.unit));
      results[j] = hn::MulAdd(sum, weights.scales(j), results[j]);
    }
    weights.next();
  }
  HWY_UNROLL(4)
  for (int j = 0; j < Vectors; ++j) store_words(results[j], p.accumulators + top * p.accumulator_stride + j * kLanes);
}

void run_limbs(const GemmBlock& p) {
  for (int64_t top = 0; top < p.m; ++top) (p.format->bits == 4 ? multiply_by_limbs<4> : multiply_by_limbs<8>)(p, top);
}

MicroKernel describe_int4_limbs() {
  return {.a_type = DType::f32,
          .b_type = DType::i4,
          .accumulator_type = DType::f32,
          .tile_rows = kTileRows,
          .panel_width = kTileVectors * kLanes,
          .lanes = kLanes,
          .run = run_limbs,
          .most_k = kLongestGemvRow,
          .packing = {limb_words, split_rows}};
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(describe_int4_limbs);

std::optional<MicroKernel> offer_int4_limbs() {
  return has_byte_dots() ? std::optional(HWY_DYNAMIC_DISPATCH(describe_int4_limbs)()) : std::nullopt;
}

}  // namespace twinrun::cpu::simd
#endif
