#include "backends/cpu/gemm/micro_kernels/int4.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels/int4.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/micro_kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

int64_t padded_words(int64_t k, const BlockFormat* format) {
  return (k + format->block_size - 1) / format->block_size * format->block_size;
}

void pad_rows(const GemmBlock& p, Word* packed) {
  const int64_t length = padded_words(p.k, p.format);
  for (int64_t row = 0; row < p.m; ++row, packed += length)
    std::fill(std::copy_n(p.a.row(row), p.k, packed), packed + length, Word{});
}

/// Takes the middle of their range off the fields, which makes them signed.
template <int Bits>
HWY_INLINE VectorOf<int32_t> centred(VectorOf<int32_t> fields) {
  return hn::Xor(fields, hn::Set(kInts, Bits == 4 ? ~0x77777777 : ~0x7F7F7F7F));
}

/// A zero point comes off each field. Taking it off a block's sum would leave that sum's rounding where weights are 0.
template <int Bits, bool HasZeroPoints, int Vectors = kTileVectors>
void multiply_by_fields(const GemmBlock& p, int64_t top) {
  if constexpr (Vectors > 1) {
    if (p.b_stride < Vectors * kLanes) return multiply_by_fields<Bits, HasZeroPoints, Vectors - 1>(p, top);
  }
  constexpr int kFields = 32 / Bits;
  constexpr int64_t kWidth = Vectors * kLanes;
  Vector sums[Vectors];
  HWY_UNROLL(4) for (Vector& sum : sums) sum = splat(0);
  const auto *x = reinterpret_cast<const float*>(p.a.row(top)), *end = x + p.a.stride;
  const int64_t words = p.format->field_rows();
  for (BlockWalk block(*p.format, p.b, kWidth); x < end; block.next()) {
    const Word* next = block.fields();
    // Two accumulators for each vector hide their latency.
    Vector parts[2][Vectors], zeros[Vectors];
    HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
      parts[0][j] = parts[1][j] = splat(0);
      zeros[j] = HasZeroPoints ? hn::Sub(block.zero_points(j), splat(1 << (Bits - 1))) : splat(0);
    }
    for (int64_t word = 0; word < words; ++word, next += kWidth, x += kFields) {
      VectorOf<int32_t> row[Vectors];
      HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) row[j] = centred<Bits>(stream_words<int32_t>(next + j * kLanes));
      HWY_UNROLL(8) for (int k = 0; k < kFields; ++k) {
        HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) {
          const Vector field = field_as_float<Bits>(row[j], k);
          parts[k % 2][j] = hn::MulAdd(HasZeroPoints ? hn::Sub(field, zeros[j]) : field, splat(x[k]), parts[k % 2][j]);
        }
      }
    }
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j) sums[j] = hn::MulAdd(hn::Add(parts[0][j], parts[1][j]), block.scales(j), sums[j]);
  }
  HWY_UNROLL(4)
  for (int j = 0; j < Vectors; ++j) store_words(sums[j], p.accumulators + top * p.accumulator_stride + j * kLanes);
}

void run_fields(const GemmBlock& p) {
  const auto multiply = p.format->has_zero_points()
                            ? (p.format->bits == 4 ? multiply_by_fields<4, true> : multiply_by_fields<8, true>)
                            : (p.format->bits == 4 ? multiply_by_fields<4, false> : multiply_by_fields<8, false>);
  for (int64_t top = 0; top < p.m; ++top) multiply(p, top);
}

MicroKernel describe_int4_fields() {
  return {.a_type = DType::f32,
          .b_type = DType::i4,
          .accumulator_type = DType::f32,
          .tile_rows = kTileRows,
          .panel_width = kTileVectors * kLanes,
          .lanes = kLanes,
          .run = run_fields,
          .most_k = kLongestGemvRow,
          .packing = {padded_words, pad_rows},
          .takes_zero_points = true};
}

template <int Bits>
void expand_fields(const BlockFormat format, const Word* blocks, int64_t width, int64_t count, float* weights) {
  constexpr int kFields = 32 / Bits;
  for (BlockWalk block(format, blocks, width); count > 0; --count, block.next(), weights += format.block_size * width) {
    for (int j = 0; j * kLanes < width; ++j) {
      const Whole part{j * kLanes};
      const Vector scale = block.scales(j),
                   zero = format.has_zero_points() ? hn::Sub(block.zero_points(j), splat(1 << (Bits - 1))) : splat(0);
      for (int64_t word = 0; word < format.field_rows(); ++word) {
        const auto row = centred<Bits>(load_words<int32_t>(block.fields() + word * width + part.at));
        HWY_UNROLL(8)
        for (int k = 0; k < kFields; ++k)
          part.store(hn::Mul(hn::Sub(field_as_float<Bits>(row, k), zero), scale),
                     weights + (word * kFields + k) * width);
      }
    }
  }
}

void expand_to_floats(const BlockFormat& format, const Word* blocks, int64_t width, int64_t count, float* weights) {
  (format.bits == 4 ? expand_fields<4> : expand_fields<8>)(format, blocks, width, count, weights);
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(expand_to_floats);
HWY_EXPORT(describe_int4_fields);

std::optional<MicroKernel> offer_int4_fields() { return HWY_DYNAMIC_DISPATCH(describe_int4_fields)(); }

void expand_blocks(const BlockFormat& format, const Word* blocks, int64_t width, int64_t count, float* weights) {
  HWY_DYNAMIC_DISPATCH(expand_to_floats)(format, blocks, width, count, weights);
}

}  // namespace twinrun::cpu::simd
#endif
