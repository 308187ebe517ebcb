// Operands for Winograd's inner product (1968), which trades half of the multiplications for additions:
//
//   a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) - a₀a₁ - b₀b₁
//
// The last two terms are summed once for each row and column. The sums round well only if a and b are of one size, so
// each K block of a line is scaled by a power of two, to an RMS near 1. Both operands also get the same random signs,
// so that the last two terms cancel on average.
#pragma once

#include <cstdint>

#include "twinrun/tensor.h"

namespace twinrun::cpu::simd {

/// What follows the terms of each K block, in a row of A and in a column of B.
enum PairedTrailer : uint8_t {
  /// NaN in a panel's first column has all rows multiplied by this block term by term.
  kOwnProducts,
  /// It undoes the scaling. It is negative for a row that is not scaled, and must be multiplied term by term.
  kScaleFactor,
  kTrailerWords
};

inline constexpr int64_t kMostPairedTerms = 512;

/// One K block: `terms` numbers, then zeros up to `padded`, then the trailer.
struct PairedBlock {
  int64_t terms, padded;
  /// For each term, the mean square of its scaled weights.
  const float* shares;
};

/// `x` may be `paired`.
void pair_row(const PairedBlock& block, const float* x, float* paired);

/// From best to worst.
enum class Evenness : uint8_t {
  even,
  /// A column's own products would round badly. By chance, a large matrix has a few such blocks.
  strays,
  has_structure
};

/// For a panel of weights, whose rows are whole vectors. It sets `squares` to the sum of each scaled row's squares.
Evenness pair_panel(const PairedBlock& block, const float* panel, int64_t stride, float* paired, float* squares);

/// The same again for weights of 16 bits, given the trailer that `pair_panel` has made of them.
void pair_halves(const PairedBlock& block, DType dtype, const uint16_t* panel, int64_t stride, const float* trailer,
                 float* paired);

}  // namespace twinrun::cpu::simd
