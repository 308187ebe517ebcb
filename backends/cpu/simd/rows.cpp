#include "backends/cpu/simd/rows.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>
#include <numeric>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// Sums run in float32 for this long, and in float64 across such blocks, so that their error does not grow.
constexpr int64_t kSumBlock = 2048;

/// `term(part, offset)` gives the terms of one vector of the block that starts at `offset`.
template <class Term>
HWY_INLINE double sum_of(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t offset = 0; offset < count; offset += kSumBlock) {
    // Two sums take turns, to hide the latency of the addition.
    Vector sum = splat(0), other = splat(0);
    for_each_vector(std::min(kSumBlock, count - offset), [&](auto part) HWY_ATTR {
      const Vector next = hn::Add(sum, part.zero_spare(term(part, offset)));
      sum = other;
      other = next;
    });
    total += hn::ReduceSum(kFloats, hn::Add(sum, other));
  }
  return total;
}

/// Squares leave the range of float32 long before their root does; such rare rows are summed again in float64.
HWY_INLINE double sum_of_squares(const float* x, int64_t count, float mean, float correction) {
  const double total = sum_of(count, [&](auto part, int64_t offset) HWY_ATTR {
    const Vector centred = hn::Sub(hn::Sub(part.load(x + offset), splat(mean)), splat(correction));
    return hn::Mul(centred, centred);
  });
  constexpr double kLeastSafeTotal = 1e-25;
  if (std::isfinite(total) && total >= kLeastSafeTotal) return total;
  double exact = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double centred = double{x[i]} - mean - correction;
    exact += centred * centred;
  }
  return exact;
}

/// The largest of sign × x. It may or may not notice a NaN.
HWY_INLINE float peak_of(const float* x, int64_t count, float sign) {
  Vector peak = splat(-INFINITY), other = peak;
  for_each_vector(count, [&](auto part) HWY_ATTR {
    const Vector next = hn::Max(peak, hn::Mul(part.load(x, -sign * INFINITY), splat(sign)));
    peak = other;
    other = next;
  });
  return hn::ReduceMax(kFloats, hn::Max(peak, other));
}

template <class Test>
HWY_INLINE bool any_of(const float* x, int64_t count, const Test& test) {
  auto found = hn::MaskFalse(kFloats);
  for_each_vector(count, [&](auto part) HWY_ATTR { found = hn::Or(found, test(part.load(x))); });
  return !hn::AllFalse(kFloats, found);
}

bool find_non_finite(const float* x, int64_t count) {
  return any_of(x, count, [](Vector v) HWY_ATTR { return hn::Not(hn::IsFinite(v)); });
}

double reduce_row(Reduction kind, const float* x, int64_t count) {
  if (kind == Reduction::sum) {
    const double total = sum_of(count, [&](auto part, int64_t offset) HWY_ATTR { return part.load(x + offset); });
    // Partial sums can overflow where the whole sum, or the mean, does not.
    return std::isfinite(total) ? total : std::accumulate(x, x + count, 0.0);
  }
  if (kind == Reduction::sum_of_squares) return sum_of_squares(x, count, 0, 0);
  if (any_of(x, count, [](Vector v) HWY_ATTR { return hn::IsNaN(v); })) return NAN;
  const float sign = kind == Reduction::max ? 1 : -1;
  return sign * peak_of(x, count, sign);
}

// A NaN that the peak misses still reaches the sum, and through it the whole row.
void softmax_row(const float* x, float* y, int64_t count) {
  const float peak = peak_of(x, count, 1);
  const double total = sum_of(count, [&](auto part, int64_t offset) HWY_ATTR {
    const Vector e = exp_of_negative(hn::Sub(part.load(x + offset, peak), splat(peak)));
    part.store(e, y + offset);
    return e;
  });
  const Vector scale = splat(static_cast<float>(1 / total));
  for_each_vector(count, [&](auto part) HWY_ATTR { part.store(hn::Mul(part.load(y), scale), y); });
}

void log_softmax_row(const float* x, float* y, int64_t count) {
  const float peak = peak_of(x, count, 1);
  const double total = sum_of(count, [&](auto part, int64_t offset) HWY_ATTR {
    return exp_of_negative(hn::Sub(part.load(x + offset, peak), splat(peak)));
  });
  const Vector log_total = splat(static_cast<float>(std::log(total)));
  for_each_vector(count,
                  [&](auto part) HWY_ATTR { part.store(hn::Sub(hn::Sub(part.load(x), splat(peak)), log_total), y); });
}

RowStatistics statistics_of(const float* x, int64_t count, float epsilon, bool subtracts_mean) {
  const auto length = static_cast<double>(count);
  RowStatistics s;
  const auto centred = [&](auto part, int64_t offset)
                           HWY_ATTR { return hn::Sub(part.load(x + offset), splat(s.rough_mean)); };
  if (subtracts_mean) {
    s.rough_mean = static_cast<float>(reduce_row(Reduction::sum, x, count) / length);
    const double rest = sum_of(count, centred);
    s.correction = std::isfinite(rest) ? static_cast<float>(rest / length) : 0;
  }
  const double squares = sum_of_squares(x, count, s.rough_mean, s.correction);
  s.inverse_deviation = static_cast<float>(1 / std::sqrt(squares / length + epsilon));
  return s;
}

void normalize_row(const float* x, float* y, int64_t count, const RowStatistics& s, const float* scale,
                   const float* bias, int64_t step) {
  const Vector mean = splat(s.rough_mean), correction = splat(s.correction), inverse = splat(s.inverse_deviation);
  const Vector first_scale = splat(*scale), first_bias = splat(bias != nullptr ? *bias : 0);
  for_each_vector(count, [&](auto part) HWY_ATTR {
    const Vector standard = hn::Mul(hn::Sub(hn::Sub(part.load(x), mean), correction), inverse);
    part.store(hn::MulAdd(standard, step == 0 ? first_scale : part.load(scale),
                          step == 0 || bias == nullptr ? first_bias : part.load(bias)),
               y);
  });
}

HWY_INLINE void transpose_4x4(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const hn::Full128<float> four;
  const auto r0 = hn::LoadU(four, from), r1 = hn::LoadU(four, from + from_stride);
  const auto r2 = hn::LoadU(four, from + 2 * from_stride), r3 = hn::LoadU(four, from + 3 * from_stride);
  const auto low02 = hn::InterleaveLower(four, r0, r2), low13 = hn::InterleaveLower(four, r1, r3);
  const auto high02 = hn::InterleaveUpper(four, r0, r2), high13 = hn::InterleaveUpper(four, r1, r3);
  hn::StoreU(hn::InterleaveLower(four, low02, low13), four, to);
  hn::StoreU(hn::InterleaveUpper(four, low02, low13), four, to + to_stride);
  hn::StoreU(hn::InterleaveLower(four, high02, high13), four, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(four, high02, high13), four, to + 3 * to_stride);
}

void transpose_tiles(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                     int64_t columns) {
  const auto one_by_one = [&](int64_t first_row, int64_t last_row, int64_t first_column) {
    for (int64_t row = first_row; row < last_row; ++row) {
      for (int64_t column = first_column; column < columns; ++column) {
        hwy::CopyBytes<sizeof(float)>(from + row * from_stride + column, to + column * to_stride + row);
      }
    }
  };
  // A band of this many rows fills whole cache lines of the result.
  constexpr int64_t kBand = 16;
  const int64_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (int64_t top = 0; top < whole_rows; top += kBand) {
    const int64_t bottom = std::min(top + kBand, whole_rows);
    for (int64_t column = 0; column < whole_columns; column += 4) {
      for (int64_t row = top; row < bottom; row += 4)
        transpose_4x4(from + row * from_stride + column, from_stride, to + column * to_stride + row, to_stride);
    }
    one_by_one(top, bottom, whole_columns);
  }
  one_by_one(whole_rows, rows, 0);
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(reduce_row);
HWY_EXPORT(find_non_finite);
HWY_EXPORT(softmax_row);
HWY_EXPORT(log_softmax_row);
HWY_EXPORT(statistics_of);
HWY_EXPORT(normalize_row);
HWY_EXPORT(transpose_tiles);
HWY_EXPORT(target_name);

double reduce(Reduction kind, const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(reduce_row)(kind, x, count);
}

bool has_non_finite(const float* x, int64_t count) { return HWY_DYNAMIC_DISPATCH(find_non_finite)(x, count); }

void softmax(const float* x, float* y, int64_t count) { HWY_DYNAMIC_DISPATCH(softmax_row)(x, y, count); }

void log_softmax(const float* x, float* y, int64_t count) { HWY_DYNAMIC_DISPATCH(log_softmax_row)(x, y, count); }

RowStatistics row_statistics(const float* x, int64_t count, float epsilon, bool subtracts_mean) {
  return HWY_DYNAMIC_DISPATCH(statistics_of)(x, count, epsilon, subtracts_mean);
}

void normalize(const float* x, float* y, int64_t count, const RowStatistics& statistics, const float* scale,
               const float* bias, int64_t step) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(x, y, count, statistics, scale, bias, step);
}

void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose_tiles)(from, from_stride, to, to_stride, rows, columns);
}

const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace twinrun::cpu::simd
#endif
