// The inner routine of products in bfloat16 and in bytes. It works on words of 32 bits, which hold two or four
// neighbours along the depth, so it walks through memory as the float32 routine does. Words are typed as floats.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/narrowing.h"
#include "backends/cpu/simd/panel.h"

namespace twinrun::cpu::simd {

enum class Words : uint8_t {
  bf16,           ///< Sums are float32.
  bf16_native,    ///< The same, with AVX512-BF16.
  bytes,          ///< Unsigned rows by a signed panel. Sums are int32, and never saturate.
  safe_bytes,     ///< The same, faster, where no two neighbours in the panel can saturate a sum of 16 bits.
  bytes_on_vnni,  ///< As `bytes`, with AVX512-VNNI.
};

/// Rows of `bytes` bytes, one for each row of the product.
struct ColdRows {
  const std::byte* start = nullptr;
  int64_t stride = 0, bytes = 0;
};

/// sums[rows, width] = initial + a[rows, depth] × b[depth, width], for a width in whole vectors, up to a panel's.
struct WordProduct {
  Words kind;
  int64_t rows, width, depth;
  Rows a;
  const float* b;
  float* sums;
  /// One row with a stride of 0, or `sums` itself.
  const float* initial;
  int64_t initial_stride;
  Upcoming upcoming;
  /// What will be read or written with these sums, and is fetched tile by tile.
  std::array<ColdRows, 2> cold;
  /// If given, it takes this many columns, and `sums` is only scratch memory.
  const NarrowFinish* finish = nullptr;
  int64_t columns = 0;
  int64_t sums_stride = width;
};

void multiply_words(const WordProduct& product);

/// sums[row, column] -= factors[column] × totals[row, column % lanes], in int32.
void subtract_multiples(float* sums, int64_t rows, int64_t width, const int32_t* factors, const float* totals);

}  // namespace twinrun::cpu::simd
