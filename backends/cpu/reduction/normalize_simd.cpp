#include "backends/cpu/reduction/normalize_simd.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduction/normalize_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<double, Floats> kDoubles;
constexpr hn::Rebind<float, decltype(kDoubles)> kHalf;
constexpr int64_t kStep = hn::MaxLanes(kDoubles);
using Doubles = hn::Vec<decltype(kDoubles)>;

HWY_INLINE Doubles widened(const float* x) { return hn::PromoteTo(kDoubles, hn::LoadU(kHalf, x)); }

// One pass, about the first element. That lies within √count deviations of the mean, so little cancels.
RowStatistics statistics_of(const float* x, int64_t count, double epsilon, bool subtracts_mean) {
  // The same 16 lanes on every instruction set.
  constexpr int kAtOnce = 16 / kStep;
  const double origin = subtracts_mean ? x[0] : 0;
  Doubles sums[kAtOnce], squares[kAtOnce];
  HWY_UNROLL(8) for (int j = 0; j < kAtOnce; ++j) sums[j] = squares[j] = hn::Zero(kDoubles);
  const auto add = [&](int j, int64_t at) TWINRUN_INLINED {
    const Doubles offset = hn::Sub(widened(x + at), hn::Set(kDoubles, origin));
    sums[j] = hn::Add(sums[j], offset);
    squares[j] = hn::MulAdd(offset, offset, squares[j]);
  };
  int64_t at = 0;
  for (; at + kAtOnce * kStep <= count; at += kAtOnce * kStep) {
    HWY_UNROLL(8) for (int j = 0; j < kAtOnce; ++j) add(j, at + j * kStep);
  }
  double sum = sum_by_halves(kDoubles, sums), square = sum_by_halves(kDoubles, squares);
  for (; at < count; ++at) {
    sum += x[at] - origin;
    square += (x[at] - origin) * (x[at] - origin);
  }
  const auto length = static_cast<double>(count);
  const double shift = subtracts_mean ? sum / length : 0;
  return {origin + shift, 1 / std::sqrt(std::max(square / length - shift * shift, 0.0) + epsilon)};
}

template <bool HasScales, bool HasBiases>
void normalize_with(const float* x, float* y, int64_t count, RowStatistics s, const float* scale, const float* bias) {
  const double factor = HasScales ? s.inverse_deviation : s.inverse_deviation * *scale,
               offset = bias != nullptr ? *bias : 0;
  const auto normalize_at = [=](auto doubles, int64_t at) TWINRUN_INLINED {
    const hn::Rebind<float, decltype(doubles)> floats;
    const auto read = [&](const float* array)
                          TWINRUN_INLINED { return hn::PromoteTo(doubles, hn::LoadU(floats, array + at)); };
    const auto centred = hn::Sub(read(x), hn::Set(doubles, s.mean));
    const auto factors = HasScales ? hn::Mul(read(scale), hn::Set(doubles, factor)) : hn::Set(doubles, factor);
    hn::StoreU(hn::DemoteTo(floats, hn::MulAdd(centred, factors, HasBiases ? read(bias) : hn::Set(doubles, offset))),
               floats, y + at);
  };
  int64_t at = 0;
  HWY_UNROLL(2) for (; at + kStep <= count; at += kStep) normalize_at(kDoubles, at);
  for (; at < count; ++at) normalize_at(hn::CappedTag<double, 1>(), at);
}

void normalize_row(const float* x, float* y, int64_t count, const RowStatistics& s, const float* scale,
                   const float* bias, int64_t step) {
  if (step == 0) return normalize_with<false, false>(x, y, count, s, scale, bias);
  (bias != nullptr ? normalize_with<true, true> : normalize_with<true, false>)(x, y, count, s, scale, bias);
}

void apply_stored(const StoredStatistics& given, const float* x, float* y, int64_t y_stride, int64_t count,
                  int64_t rows) {
  const StoredStatistics s = given;  // No store can change a copy.
  const auto map = [&](const auto& read) TWINRUN_INLINED {
    for (; rows > 0; --rows, x += count, y += y_stride) {
      for_each_vector(count, [&](auto part) TWINRUN_INLINED {
        const Vector v =
            hn::MulAdd(hn::Sub(part.load(x), read(s.mean, part)), read(s.factor, part), read(s.bias, part));
        part.store(clamp(v, splat(s.low), splat(s.high)), y);
      });
    }
  };
  if (s.step == 0) return map([](const float* number, auto) TWINRUN_INLINED { return splat(*number); });
  map([](const float* row, auto part) TWINRUN_INLINED { return part.load(row); });
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(statistics_of);
HWY_EXPORT(normalize_row);
HWY_EXPORT(apply_stored);

void normalize_rows(const StoredStatistics& statistics, const float* x, float* y, int64_t y_stride, int64_t count,
                    int64_t rows) {
  HWY_DYNAMIC_DISPATCH(apply_stored)(statistics, x, y, y_stride, count, rows);
}

RowStatistics row_statistics(const float* x, int64_t count, double epsilon, bool subtracts_mean) {
  return HWY_DYNAMIC_DISPATCH(statistics_of)(x, count, epsilon, subtracts_mean);
}

void normalize(const float* x, float* y, int64_t count, const RowStatistics& statistics, const float* scale,
               const float* bias, int64_t step) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(x, y, count, statistics, scale, bias, step);
}

}  // namespace twinrun::cpu::simd
#endif
