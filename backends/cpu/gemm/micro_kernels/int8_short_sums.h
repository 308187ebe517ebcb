#pragma once

#include <cstdint>

namespace twinrun::cpu {

/// `int8_short_sums` takes the words of each K block in groups of this many. In each half of a group's words, the
/// magnitudes of a column's weights must add up to no more than the second.
inline constexpr int64_t kWordsInShortSum = 4;
inline constexpr int kMostInShortSum = 255;

}  // namespace twinrun::cpu
