#include "backends/cpu/attention/online_softmax_simd.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/online_softmax_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

/// A NaN that the peak misses still reaches the total.
template <bool HasMask>
void weigh(const OnlineSoftmax& given, float* scores, int64_t keys, const float* key_mask) {
  const OnlineSoftmax s = given;  // No store can change a copy.
  for (Whole part{0}; part.at < s.width; part.at += kLanes) {
    const auto score = [&](int64_t key) HWY_ATTR {
      const Vector product = part.load(scores + key * s.width);
      return HasMask ? hn::Add(product, splat(key_mask[key])) : product;
    };
    const Vector before = part.load(s.peaks);
    Vector peak = hn::Max(before, score(keys - 1));
    HWY_UNROLL(2)
    for (int64_t key = 0; key + 1 < keys; key += 2) peak = hn::Max(peak, hn::Max(score(key), score(key + 1)));
    // Small weights lose less when they meet the large total four at a time.
    Vector total = splat(0);
    int64_t key = 0;
    for (; key + kKeysInGroup <= keys; key += kKeysInGroup) {
      const auto [four] =
          weight_of(each::Sub(Four<Vector>{{score(key), score(key + 1), score(key + 2), score(key + 3)}}, peak));
      HWY_UNROLL(4) for (int i = 0; i < 4; ++i) part.store(four[i], scores + (key + i) * s.width);
      total = hn::Add(total, hn::Add(hn::Add(four[0], four[1]), hn::Add(four[2], four[3])));
    }
    // A last group that is not full has the bits that it would with masked keys behind it.
    Vector last = splat(0);
    for (; key < keys; ++key) {
      const Vector weight = weight_of(hn::Sub(score(key), peak));
      part.store(weight, scores + key * s.width);
      last = hn::Add(last, weight);
    }
    total = hn::Add(total, last);
    const Vector shrink = weight_of(hn::Sub(before, peak));
    part.store(peak, s.peaks);
    part.store(hn::MulAdd(part.load(s.totals), shrink, total), s.totals);
    for (float* row = s.sums; row < s.sums + s.features * s.width; row += s.width)
      part.store(hn::Mul(part.load(row), shrink), row);
  }
}

void weigh_block(const OnlineSoftmax& state, float* scores, int64_t keys, const float* key_mask) {
  (key_mask != nullptr ? weigh<true> : weigh<false>)(state, scores, keys, key_mask);
}

void hide_outside(float* bias, int64_t keys, int64_t width, const int32_t* firsts, const int32_t* ends,
                  bool keeps_others) {
  for (Whole part{0}; part.at < width; part.at += kLanes) {
    const auto first = hn::LoadU(kInts, firsts + part.at), end = hn::LoadU(kInts, ends + part.at);
    for (int32_t key = 0; key < keys; ++key) {
      const auto here = hn::Set(kInts, key);
      const auto is_seen = hn::RebindMask(kFloats, hn::AndNot(hn::Lt(here, first), hn::Lt(here, end)));
      float* row = bias + key * width;
      part.store(hn::IfThenElse(is_seen, keeps_others ? part.load(row) : splat(0), splat(-INFINITY)), row);
    }
  }
}

void divide_sums(const OnlineSoftmax& s) {
  for (Whole part{0}; part.at < s.width; part.at += kLanes) {
    const Vector scale = hn::Div(splat(1), part.load(s.totals));
    for (float* row = s.sums; row < s.sums + s.features * s.width; row += s.width)
      part.store(hn::Mul(part.load(row), scale), row);
  }
}

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(weigh_block);
HWY_EXPORT(hide_outside);
HWY_EXPORT(divide_sums);

void weigh_scores(const OnlineSoftmax& state, float* scores, int64_t keys, const float* key_mask) {
  HWY_DYNAMIC_DISPATCH(weigh_block)(state, scores, keys, key_mask);
}

void hide_keys(float* bias, int64_t keys, int64_t width, const int32_t* firsts, const int32_t* ends,
               bool keeps_others) {
  HWY_DYNAMIC_DISPATCH(hide_outside)(bias, keys, width, firsts, ends, keeps_others);
}

void normalize_sums(const OnlineSoftmax& state) { HWY_DYNAMIC_DISPATCH(divide_sums)(state); }

}  // namespace twinrun::cpu::simd
#endif
