// Normalization of a row of float32, on the calling thread. It computes in float64 and so rounds once: a quantizer that
// follows would turn an error of one ULP into a whole step.
#pragma once

#include <cstdint>

namespace twinrun::cpu::simd {

struct RowStatistics {
  double mean, inverse_deviation;
};

/// For a row that is not empty. Without `subtracts_mean` the mean is 0, and the deviation the root of the mean square.
RowStatistics row_statistics(const float* x, int64_t count, double epsilon, bool subtracts_mean);

/// `scale` and `bias` are rows if `step` is 1, and single numbers if it is 0. `bias` may be null.
void normalize(const float* x, float* y, int64_t count, const RowStatistics& statistics, const float* scale,
               const float* bias, int64_t step);

/// y = clamp((x - mean) × factor + bias), in float32. The three are rows if `step` is 1, and single numbers if it is 0.
struct StoredStatistics {
  const float *mean, *factor, *bias;
  int64_t step;
  float low, high;
};
/// The rows of `x` are dense.
void normalize_rows(const StoredStatistics& statistics, const float* x, float* y, int64_t y_stride, int64_t count,
                    int64_t rows);

}  // namespace twinrun::cpu::simd
