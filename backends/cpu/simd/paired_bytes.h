// A product of bytes with half the multiplications, by Winograd's inner product:
//   x₀w₀ + x₁w₁ = (x₀ + w₁)(x₁ + w₀) − x₀x₁ − w₀w₁.
// The last two terms are summed once for each row and for each column. In 16 bits nothing saturates, whatever the
// weights. It reads the panels of words.h.
#pragma once

#include <cstdint>

#include "backends/cpu/simd/panel.h"

namespace twinrun::cpu::simd {

struct RowTerms {
  /// The sums of x₀x₁ and of x.
  int32_t pair_products, total;
};

/// Gathers rows of `depth` words, which lie in runs of `run`. Each word becomes two: its even and its odd bytes, in 16
/// bits. It may write two vectors beyond the end.
void widen_rows(const Rows& a, int64_t rows, int64_t depth, int64_t run, int32_t* widened, RowTerms* terms);

/// sums[rows, width] = initial + a × (b − zero_points) + the columns' sums of w₀w₁.
struct PairedProduct {
  int64_t rows, width, depth;
  const int32_t* a;
  const RowTerms* terms;
  const float* b;
  /// One row each. The zero points may be null.
  const float* initial;
  const int32_t* zero_points;
  float* sums;
};

void multiply_paired(const PairedProduct& product);

}  // namespace twinrun::cpu::simd
