#include "backends/cpu/simd/block_digits.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/block_digits.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/narrowing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kDigits = 3;
using Ints = hn::Vec<decltype(kInts)>;

constexpr hn::FixedTag<float, 4> kFour;
constexpr hn::RebindToSigned<decltype(kFour)> kFourInts;

/// The least normal power of two that keeps a block within three signed bytes, which end at 0x7F7F7F.
float unit_for(const float* x, int64_t count) {
  auto peak = hn::Zero(kFour);
  for (int64_t at = 0; at < count; at += 4) peak = hn::Max(peak, hn::Abs(hn::LoadU(kFour, x + at)));
  const int32_t exponent = (std::bit_cast<int32_t>(hn::ReduceMax(kFour, peak)) + 0x20000) >> 23;
  return std::bit_cast<float>(std::max(exponent - 22, 1) << 23);
}

/// Four numbers that meet the fields in the bytes of one word become a word for each digit, and a spare one.
void split_blocks(float* x, int64_t blocks, int64_t block_size, int bits, DigitBlock* described) {
  const auto by_digit = hn::Dup128VecFromValues(kFourInts, 0x0C080400, 0x0D090501, 0x0E0A0602, -1);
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
      hn::StoreU(hn::BitCast(kFour, hn::TableLookupBytesOr0(hn::Xor(carried, carries), by_digit)), kFour, words);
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
HWY_INLINE void add_dots(Ints (&sums)[kDigits][Vectors], const Ints (&row)[Vectors], int shift, const float* digits) {
  const Ints signs = hn::Set(kInts, Bits == 4 ? 0x08080808 : ~0x7F7F7F7F),
             mask = hn::Set(kInts, Bits == 4 ? 0x0F0F0F0F : -1);
  Ints fields[Vectors];
  HWY_UNROLL(4)
  for (int j = 0; j < Vectors; ++j) fields[j] = hn::And(hn::Xor(hn::ShiftRightSame(row[j], shift), signs), mask);
  HWY_UNROLL(4) for (int digit = 0; digit < kDigits; ++digit) {
    const Vector factor = splat(digits[digit]);
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) add_byte_dots(sums[digit][j], fields[j], factor);
  }
}

template <int Bits, int Vectors = kTileVectors>
void multiply_by_fields(const BlockPanel& p, int64_t blocks, const DigitRow& x, float* y) {
  if constexpr (Vectors > 1) {
    if (p.width < Vectors * kLanes) return multiply_by_fields<Bits, Vectors - 1>(p, blocks, x, y);
  }
  constexpr int64_t kWidth = Vectors * kLanes;
  Vector results[Vectors];
  HWY_UNROLL(4) for (Vector& result : results) result = splat(0);
  const float *next = p.data, *digits = x.digits;
  for (int64_t block = 0, words = p.words(); block < blocks; ++block) {
    const float* scales = next;
    next += kWidth;
    Ints sums[kDigits][Vectors];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      sums[0][j] = hn::Set(kInts, x.blocks[block].low_start);
      sums[1][j] = hn::Zero(kInts);
      sums[2][j] = hn::Set(kInts, x.blocks[block].high_start);
    }
    for (int64_t word = 0; word < words; ++word, next += kWidth) {
      Ints row[Vectors];
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) row[j] = hn::BitCast(kInts, read_ahead(next + j * kLanes));
      HWY_UNROLL(2) for (int shift = 0; shift < 8; shift += Bits, digits += 4) add_dots<Bits>(sums, row, shift, digits);
    }
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      const Vector low = hn::ConvertTo(kFloats, hn::Add(sums[0][j], hn::ShiftLeft<8>(sums[1][j])));
      const Vector sum =
          hn::Mul(hn::MulAdd(hn::ConvertTo(kFloats, sums[2][j]), splat(0x1p16F), low), splat(x.blocks[block].unit));
      results[j] = hn::MulAdd(sum, read_ahead(scales + j * kLanes), results[j]);
    }
  }
  HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) hn::StoreU(results[j], kFloats, y + j * kLanes);
}

void multiply_by_panel(const BlockPanel& panel, int64_t blocks, const DigitRow& x, float* y) {
  (panel.bits == 4 ? multiply_by_fields<4> : multiply_by_fields<8>)(panel, blocks, x, y);
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(split_blocks);
HWY_EXPORT(multiply_by_panel);

void split_into_digits(float* x, int64_t blocks, int64_t block_size, int bits, DigitBlock* described) {
  HWY_DYNAMIC_DISPATCH(split_blocks)(x, blocks, block_size, bits, described);
}

void multiply_digits(const BlockPanel& panel, int64_t blocks, const DigitRow& x, float* y) {
  HWY_DYNAMIC_DISPATCH(multiply_by_panel)(panel, blocks, x, y);
}

}  // namespace twinrun::cpu::simd
#endif
