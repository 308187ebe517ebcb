// A softmax that takes its scores a block of keys at a time. A row is a key and a column a query, so that nothing is
// summed across a vector. Rows are `width` floats, in whole vectors.
#pragma once

#include <cstdint>

namespace twinrun::cpu::simd {

struct OnlineSoftmax {
  int64_t width;
  /// One row each: the largest score so far, which starts as the lowest finite number; and the sum of the weights.
  float *peaks, *totals;
  /// The weighted sums of values so far, a row for each feature.
  float* sums;
  int64_t features;
};

/// Weights are added up in groups, so only whole groups of zeros can be left out with no change to the total's bits.
inline constexpr int64_t kKeysInGroup = 4;

/// Turns scores into weights that are not yet divided by their total, and brings the state to their scale.
/// `key_mask`, unless it is null, holds a number to add to each row.
void weigh_scores(const OnlineSoftmax& state, float* scores, int64_t keys, const float* key_mask);

/// Sets `bias` to minus infinity in each column's rows before its first and from its end on. The others become 0,
/// unless it `keeps_others`.
void hide_keys(float* bias, int64_t keys, int64_t width, const int32_t* firsts, const int32_t* ends, bool keeps_others);

/// Divides the sums by the totals.
void normalize_sums(const OnlineSoftmax& state);

}  // namespace twinrun::cpu::simd
