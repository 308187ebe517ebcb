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
    total += sum_in_fixed_order(std::min(kSumBlock, count - offset), [&](Vector sum, auto part) TWINRUN_INLINED {
      return hn::Add(sum, part.zero_spare(term(part, offset)));
    });
  }
  return total;
}

/// Squares leave the range of float32 long before their root does; such rare rows are summed again in float64.
HWY_INLINE double sum_of_squares(const float* x, int64_t count) {
  const double total = sum_of(count, [&](auto part, int64_t offset) HWY_ATTR {
    const Vector value = part.load(x + offset);
    return hn::Mul(value, value);
  });
  constexpr double kLeastSafeTotal = 1e-25;
  if (std::isfinite(total) && total >= kLeastSafeTotal) return total;
  return std::accumulate(x, x + count, 0.0, [](double sum, double value) { return sum + value * value; });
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
  if (kind == Reduction::sum_of_sizes)
    return sum_of(count, [&](auto part, int64_t offset) HWY_ATTR { return hn::Abs(part.load(x + offset)); });
  if (kind == Reduction::sum_of_squares) return sum_of_squares(x, count);
  if (any_of(x, count, [](Vector v) HWY_ATTR { return hn::IsNaN(v); })) return NAN;
  const float sign = kind == Reduction::max ? 1 : -1;
  const float extreme = sign * peak_of(x, count, sign);
  // Which of two zeros a vector's maximum gives depends on the lanes that they were in.
  return extreme != 0 ? extreme : *std::find(x, x + count, 0.0F);
}

// A NaN that the peak misses still reaches the sum, and through it the whole row.
void softmax_rows(const float* x, float* y, int64_t count, int64_t rows, int64_t stride) {
  // Each pass goes over several short rows, so that the latency of one row's reduction overlaps the next row's work.
  constexpr int64_t kMostAtOnce = 8, kCachedElements = 4096;
  const int64_t at_once = std::clamp<int64_t>(kCachedElements / count, 1, kMostAtOnce);
  for (int64_t top = 0; top < rows; top += at_once, x += at_once * stride, y += at_once * stride) {
    const int64_t height = std::min(at_once, rows - top);
    float peaks[kMostAtOnce], scales[kMostAtOnce];
    for (int64_t i = 0; i < height; ++i) peaks[i] = peak_of(x + i * stride, count, 1);
    for (int64_t i = 0; i < height; ++i) {
      scales[i] = 1 / static_cast<float>(sum_of(count, [=, peak = peaks[i]](auto part, int64_t offset) HWY_ATTR {
                    const Vector e = exp_of_negative(hn::Sub(part.load(x + i * stride + offset, peak), splat(peak)));
                    part.store(e, y + i * stride + offset);
                    return e;
                  }));
    }
    for (int64_t i = 0; i < height; ++i) {
      for_each_vector(count, [row = y + i * stride, scale = scales[i]](auto part)
                                 HWY_ATTR { part.store(hn::Mul(part.load(row), splat(scale)), row); });
    }
  }
}

void log_softmax_rows(const float* x, float* y, int64_t count, int64_t rows, int64_t stride) {
  for (; rows > 0; --rows, x += stride, y += stride) {
    const float peak = peak_of(x, count, 1);
    // The terms that are 1 are counted apart, since they would swallow the small ones that make up the peak's own
    // result.
    double ones = 0;
    const double rest = sum_of(count, [&](auto part, int64_t offset) HWY_ATTR {
      const Vector e = part.zero_spare(exp_of_negative(hn::Sub(part.load(x + offset, peak), splat(peak))));
      ones += static_cast<double>(hn::CountTrue(kFloats, hn::Eq(e, splat(1))));
      return hn::IfThenZeroElse(hn::Eq(e, splat(1)), e);
    });
    const Vector log_total = splat(static_cast<float>(std::log1p(ones - 1 + rest)));
    for_each_vector(count,
                    [&](auto part) HWY_ATTR { part.store(hn::Sub(hn::Sub(part.load(x), splat(peak)), log_total), y); });
  }
}

void add_listed_rows(const RowSums& given) {
  RowSums s = given;  // No store can change a copy.
  for (size_t row = 0; row + 1 < s.starts.size(); ++row, s.y += s.y_stride) {
    const std::span listed(s.rows + s.starts[row], s.rows + s.starts[row + 1]);
    // Masked stores are slow, and an image's last layer has only a few channels.
    int64_t at = 0;
    for (; at + kLanes <= s.width; at += kLanes) {
      Vector sum = s.bias != nullptr ? Whole{at}.load(s.bias) : splat(0);
      for (const int64_t source : listed) sum = hn::Add(sum, Whole{at}.load(s.x + source * s.width));
      Whole{at}.store(sum, s.y);
    }
    for (; at < s.width; ++at) {
      float sum = s.bias != nullptr ? s.bias[at] : 0;
      for (const int64_t source : listed) sum += s.x[source * s.width + at];
      s.y[at] = sum;
    }
  }
}

/// A square of as many rows as a vector has lanes, or its top left part.
template <bool IsWhole>
HWY_INLINE void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                                 int64_t columns) {
  Vector square[kLanes], mixed[kLanes];
  HWY_UNROLL(16) for (int i = 0; i < kLanes; ++i) {
    square[i] = IsWhole    ? hn::LoadU(kFloats, from + i * from_stride)
                : i < rows ? hn::LoadN(kFloats, from + i * from_stride, columns)
                           : splat(0);
  }
  // Each round moves one bit of an element's row number into its lane number.
  HWY_UNROLL(4) for (int bit = 1; bit < kLanes; bit *= 2) {
    HWY_UNROLL(8) for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(kFloats, square[i], square[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(kFloats, square[i], square[i + kLanes / 2]);
    }
    HWY_UNROLL(16) for (int i = 0; i < kLanes; ++i) square[i] = mixed[i];
  }
  HWY_UNROLL(16) for (int i = 0; i < kLanes; ++i) {
    if (IsWhole) hn::StoreU(square[i], kFloats, to + i * to_stride);
    if (!IsWhole && i < columns) hn::StoreN(square[i], kFloats, to + i * to_stride, rows);
  }
}

void transpose_tiles(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                     int64_t columns) {
  // A band of this many rows fills whole cache lines of the result.
  constexpr int64_t kBand = 16;
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      for (int64_t top = band; top < std::min(rows, band + kBand); top += kLanes) {
        const int64_t height = std::min(kLanes, rows - top), width = std::min(kLanes, columns - left);
        const float* source = from + top * from_stride + left;
        float* target = to + left * to_stride + top;
        if (height == kLanes && width == kLanes) {
          transpose_square<true>(source, from_stride, target, to_stride, height, width);
        } else {
          transpose_square<false>(source, from_stride, target, to_stride, height, width);
        }
      }
    }
  }
}

template <int Vectors, class Part>
HWY_INLINE void sum_down(const float* x, int64_t stride, int64_t rows, float* y, Part part) {
  Vector sums[Vectors];
  HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) sums[j] = part.load(x + j * kLanes);
  for (int64_t row = 1; row < rows; ++row) {
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j) sums[j] = hn::Add(sums[j], part.load(x + row * stride + j * kLanes));
  }
  HWY_UNROLL(4) for (int j = 0; j < Vectors; ++j) part.store(sums[j], y + j * kLanes);
}

void add_columns(const float* x, int64_t stride, int64_t rows, float* y, int64_t count) {
  int64_t at = 0;
  for (; at + 4 * kLanes <= count; at += 4 * kLanes) sum_down<4>(x, stride, rows, y, Whole{at});
  for_each_vector(count - at, [&](auto part) TWINRUN_INLINED { sum_down<1>(x + at, stride, rows, y + at, part); });
}

void copy_short_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                     int64_t columns) {
  for (; rows > 0; --rows, from += from_stride, to += to_stride)
    for_each_vector(columns, [&](auto part) TWINRUN_INLINED { part.store(part.load(from), to); });
}

void interleave_rows(const float* x, float* y, int64_t groups, int64_t count, int64_t rows) {
  for (; rows > 0; --rows, x += groups * count, y += groups * count) {
    if (groups != 2 || count < kLanes) {
      transpose_tiles(x, count, y, groups, groups, count);
      continue;
    }
    for (int64_t next = 0; next < count; next += kLanes) {
      const Whole part{std::min(next, count - kLanes)};
      hn::StoreInterleaved2(part.load(x), part.load(x + count), kFloats, y + 2 * part.at);
    }
  }
}

void copy_to_panel(const MatrixView& b, int64_t rows, int64_t columns, float* panel, int64_t stride) {
  if (b.column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      for_each_vector(columns, [&](auto part) HWY_ATTR {
        Whole{part.at}.store(part.load(b.data + row * b.row_stride), panel + row * stride);
      });
    }
    return;
  }
  for (int64_t row = 0; row < rows && columns % kLanes != 0; ++row)
    Whole{columns / kLanes * kLanes}.store(splat(1), panel + row * stride);
  transpose_tiles(b.data, b.column_stride, panel, stride, columns, rows);
}

int64_t count_lanes() { return kLanes; }
const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(add_listed_rows);
HWY_EXPORT(reduce_row);
HWY_EXPORT(find_non_finite);
HWY_EXPORT(softmax_rows);
HWY_EXPORT(log_softmax_rows);
HWY_EXPORT(transpose_tiles);
HWY_EXPORT(add_columns);
HWY_EXPORT(copy_short_rows);
HWY_EXPORT(interleave_rows);
HWY_EXPORT(copy_to_panel);
HWY_EXPORT(count_lanes);
HWY_EXPORT(target_name);

double reduce(Reduction kind, const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(reduce_row)(kind, x, count);
}

bool has_non_finite(const float* x, int64_t count) { return HWY_DYNAMIC_DISPATCH(find_non_finite)(x, count); }

void softmax(const float* x, float* y, int64_t count, int64_t rows, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(softmax_rows)(x, y, count, rows, stride);
}

void log_softmax(const float* x, float* y, int64_t count, int64_t rows, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(log_softmax_rows)(x, y, count, rows, stride);
}

void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(transpose_tiles)(from, from_stride, to, to_stride, rows, columns);
}

void sum_columns(const float* x, int64_t stride, int64_t rows, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_columns)(x, stride, rows, y, count);
}

void copy_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(copy_short_rows)(from, from_stride, to, to_stride, rows, columns);
}

void interleave(const float* x, float* y, int64_t groups, int64_t count, int64_t rows) {
  HWY_DYNAMIC_DISPATCH(interleave_rows)(x, y, groups, count, rows);
}

void add_up_rows(const RowSums& sums) { HWY_DYNAMIC_DISPATCH(add_listed_rows)(sums); }

void pack_panel(const MatrixView& matrix, int64_t rows, int64_t columns, float* panel, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(copy_to_panel)(matrix, rows, columns, panel, stride);
}

int64_t lanes() { return HWY_DYNAMIC_DISPATCH(count_lanes)(); }

const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace twinrun::cpu::simd
#endif
