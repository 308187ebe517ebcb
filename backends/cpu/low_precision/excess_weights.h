// Without VNNI, the fast int8 multiplication adds neighbouring products in 16 bits, and saturates. That needs two
// large weights of one sign. So such pairs are made smaller as they are packed, and what they lose is a second, sparse
// matrix, whose product is added. The sums stay exact.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/gemm/packed_matrix.h"

namespace twinrun::cpu {

/// For the columns of one vector: the rows of words in which any has an excess.
struct ExcessWeights {
  std::vector<int32_t> rows;
  /// A vector for each. They cannot saturate either.
  std::vector<Word> words;
};

/// The share of a packed matrix's vectors of words that could saturate.
double saturating_share(std::span<const int8_t> packed);

/// The share of a panel's vectors that `take_excess` would have to move for short sums.
double long_sum_share(const int8_t* packed, const Panel& panel, int64_t k);

/// Makes a panel of `k` rows safe, and gives an entry for each of its vectors of columns. For
/// `int8_short_sums`, whole vectors of words join the excess until each group is small enough.
void take_excess(int8_t* packed, const Panel& panel, int64_t k, bool for_short_sums, std::span<ExcessWeights> excess);

}  // namespace twinrun::cpu
