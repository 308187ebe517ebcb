// Weighted sums of samples, in float32, on the calling thread. A sample whose weight is 0 spreads no NaN.
#pragma once

#include <cstdint>

namespace twinrun::cpu::simd {

/// Term `t` of sum `i` has its source and its weight at `t × count + i`.
struct SampleTable {
  const int32_t* sources;
  const float* weights;
  int64_t terms, count;
};

/// All the sums, over single elements of x.
void resample_elements(const SampleTable& table, const float* x, float* y);
/// Sum number `index` alone, over rows of x that are `length` long.
void resample_row(const SampleTable& table, int64_t index, const float* x, float* y, int64_t length);

}  // namespace twinrun::cpu::simd
