#include "backends/cpu/layout/resample_simd.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/layout/resample_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

void gather_sums(const SampleTable& table, const float* x, float* y) {
  const int64_t count = table.count;
  for_each_vector(count, [=](auto part) HWY_ATTR {
    Vector sum = splat(0);
    for (int64_t at = 0; at < table.terms * count; at += count) {
      const Vector weight = part.load(table.weights + at, 0);
      const Vector samples =
          hn::GatherIndex(kFloats, x, hn::LoadN(kInts, table.sources + at + part.at, count - part.at));
      sum = hn::MulAdd(weight, hn::IfThenElseZero(hn::Ne(weight, splat(0)), samples), sum);
    }
    part.store(sum, y);
  });
}

/// Takes the terms two at a time, so that linear interpolation is one pass.
void sum_rows(const SampleTable& table, int64_t index, const float* x, float* y, int64_t length) {
  for (int64_t term = 0; term < table.terms; term += 2) {
    const int64_t at = term * table.count + index, next = at + table.count;
    const float weight = table.weights[at], next_weight = term + 1 < table.terms ? table.weights[next] : 0;
    const float* row = x + table.sources[at] * length;
    const float* next_row = next_weight != 0 ? x + table.sources[next] * length : nullptr;
    for_each_vector(length, [&](auto part) HWY_ATTR {
      Vector sum = term == 0 ? splat(0) : part.load(y);
      if (weight != 0) sum = hn::MulAdd(splat(weight), part.load(row), sum);
      if (next_row != nullptr) sum = hn::MulAdd(splat(next_weight), part.load(next_row), sum);
      part.store(sum, y);
    });
  }
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(gather_sums);
HWY_EXPORT(sum_rows);

void resample_elements(const SampleTable& table, const float* x, float* y) {
  HWY_DYNAMIC_DISPATCH(gather_sums)(table, x, y);
}

void resample_row(const SampleTable& table, int64_t index, const float* x, float* y, int64_t length) {
  HWY_DYNAMIC_DISPATCH(sum_rows)(table, index, x, y, length);
}

}  // namespace twinrun::cpu::simd
#endif
