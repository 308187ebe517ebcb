#include "backends/cpu/attention/key_stream_simd.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/key_stream_simd.cpp"  // NOLINT(bugprone-suspicious-include)
#include <hwy/foreach_target.h>

// This follows foreach_target.h, so that it is read once for each target.
#include "backends/cpu/gemm/few_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace twinrun::cpu::simd::HWY_NAMESPACE {
namespace {

template <int Rows>
using Scores = float[Rows][kKeysInChunk];

/// Calls `take(row, part, vector)` for each vector of a[Rows, k] × b[k, columns].
template <int Rows, DType Type, class Take>
HWY_INLINE void for_each_product(const float* const* a, StreamedMatrix<Type> b, int64_t k, int64_t columns,
                                 const Take& take) {
  constexpr int kVectors = Rows * 4 + Rows < kVectorRegisters ? 4 : 2;
  int64_t left = 0;
  for (; left + kVectors * kLanes <= columns; left += kVectors * kLanes) {
    Vector sums[Rows][kVectors];
    multiply_few_rows(a, b, k, Whole{left}, sums);
    HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) {
      HWY_UNROLL(4) for (int j = 0; j < kVectors; ++j) take(i, Whole{left + j * kLanes}, sums[i][j]);
    }
  }
  for_each_vector(columns - left, [&](auto part) TWINRUN_INLINED {
    part.at += left;
    Vector sums[Rows][1];
    multiply_few_rows(a, b, k, part, sums);
    HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) take(i, Whole{part.at}, sums[i][0]);
  });
}

template <int Rows, DType Type>
void score_keys(const KeyFormat& f, const std::byte* head, const KeyRange& chunk, const float* const* queries,
                Scores<Rows>& scores) {
  const auto* keys = reinterpret_cast<const Stored<Type>*>(head) + chunk.first * f.key_stride;
  const int64_t count = chunk.size(), ahead = kKeysInChunk * f.key_stride;
  if constexpr (Type == DType::f32) {
    if (f.key_feature_stride != 1) {
      return for_each_product<Rows, Type>(queries, {keys, f.key_feature_stride, ahead}, f.key_size, count,
                                          [&](int row, Whole part, Vector sum)
                                              TWINRUN_INLINED { part.store(sum, scores[row]); });
    }
  }
  for (int64_t first = 0; first < count; first += 4) {
    const Stored<Type>* four[4];
    HWY_UNROLL(4) for (int j = 0; j < 4; ++j) four[j] = keys + std::min(first + j, count - 1) * f.key_stride;
    Vector sums[Rows][4];
    map_tile(sums, sums, [](const Vector&) HWY_ATTR { return splat(0); });
    for_each_vector(f.key_size, [&](auto part) TWINRUN_INLINED {
      Vector factors[Rows];
      HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) factors[i] = part.load(queries[i], 0);
      HWY_UNROLL(4) for (int j = 0; j < 4; ++j) {
        __builtin_prefetch(four[j] + part.at + ahead, 0, 2);
        const Vector key = load_widened<Type>(four[j], part);
        HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) sums[i][j] = hn::MulAdd(factors[i], key, sums[i][j]);
      }
    });
    HWY_UNROLL(4)
    for (int i = 0; i < Rows; ++i) hn::StoreU(sums_of_lanes(sums[i]), hn::FixedTag<float, 4>(), scores[i] + first);
  }
}

/// Turns scores into weights. Returns the factor that brings the earlier sums to their scale.
float weigh_chunk(const KeyFormat& f, const StreamedQuery& query, const KeyRange& chunk, float* scores, float* state) {
  const auto bound = [&](int64_t key) HWY_ATTR {
    return splat(static_cast<float>(std::clamp(key, chunk.first, chunk.end) - chunk.first));
  };
  const Vector first = bound(query.visible.first), end = bound(query.visible.end),
               before = splat(state[QueryState::kPeak]);
  Vector peak = before;
  for_each_vector(chunk.size(), [&](auto part) TWINRUN_INLINED {
    Vector score = hn::Mul(part.load(scores, 0), splat(f.alpha));
    if (f.softcap != 0) score = hn::Mul(tanh(score), splat(f.softcap));
    const Vector key = hn::Iota(kFloats, static_cast<float>(part.at)),
                 bias = query.mask != nullptr ? part.load(query.mask + chunk.first, 0) : splat(0);
    score = hn::Add(score, hn::IfThenElse(hn::And(hn::Ge(key, first), hn::Lt(key, end)), bias, splat(-INFINITY)));
    Whole{part.at}.store(score, scores);
    // A NaN that the peak misses still reaches the total.
    peak = max_or_second(score, peak);
  });
  peak = hn::MaxOfLanes(kFloats, peak);
  Vector total = splat(0);
  for (Whole part{0}; part.at < chunk.size(); part.at += kLanes) {
    const Vector weight = weight_of(hn::Sub(part.load(scores), peak));
    part.store(weight, scores);
    total = hn::Add(total, weight);
  }
  const float shrink = hn::GetLane(weight_of(hn::Sub(before, peak)));
  state[QueryState::kPeak] = hn::GetLane(peak);
  state[QueryState::kTotal] = state[QueryState::kTotal] * shrink + hn::ReduceSum(kFloats, total);
  return shrink;
}

template <int Rows, DType Type>
void add_values(const KeyFormat& f, const std::byte* head, const KeyRange& chunk, const Scores<Rows>& weights,
                const float* shrinks, float* states) {
  const float* rows[Rows];
  HWY_UNROLL(4) for (int i = 0; i < Rows; ++i) rows[i] = weights[i];
  const auto* values = reinterpret_cast<const Stored<Type>*>(head) + chunk.first * f.value_stride;
  const int64_t stride = QueryState::floats_for(f.value_size);
  for_each_product<Rows, Type>(rows, {values, f.value_stride, kKeysInChunk * f.value_stride}, chunk.size(),
                               f.value_size, [&](int row, Whole part, Vector sum) TWINRUN_INLINED {
                                 float* sums = states + row * stride + QueryState::kSums;
                                 part.store(hn::MulAdd(part.load(sums), splat(shrinks[row]), sum), sums);
                               });
}

template <class Function>
Function for_type(DType dtype, Function f32, Function f16, Function bf16) {
  return dtype == DType::f32 ? f32 : dtype == DType::f16 ? f16 : bf16;
}

void take_chunk(const KeyFormat& f, const KeyStream& stream, const KeyRange& chunk, float* states) {
  using enum DType;
  const int64_t stride = QueryState::floats_for(f.value_size);
  for (size_t top = 0; top < stream.queries.size(); top += kFewRows, states += kFewRows * stride) {
    const std::span<const StreamedQuery> own = stream.queries.subspan(top);
    with_count<kFewRows>(std::ssize(own), [&]<int Rows>() HWY_ATTR {
      const float* queries[Rows];
      for (int i = 0; i < Rows; ++i) queries[i] = own[i].query;
      HWY_ALIGN Scores<Rows> scores;
      for_type(f.key_type, score_keys<Rows, f32>, score_keys<Rows, f16>, score_keys<Rows, bf16>)(f, stream.keys, chunk,
                                                                                                 queries, scores);
      float shrinks[Rows];
      for (int i = 0; i < Rows; ++i) shrinks[i] = weigh_chunk(f, own[i], chunk, scores[i], states + i * stride);
      for_type(f.value_type, add_values<Rows, f32>, add_values<Rows, f16>, add_values<Rows, bf16>)(
          f, stream.values, chunk, scores, shrinks, states);
    });
  }
}

bool widens(DType dtype) { return dtype != DType::f16 || kConvertsFloat16; }

}  // namespace
}  // namespace twinrun::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun::cpu::simd {

HWY_EXPORT(take_chunk);
HWY_EXPORT(widens);

bool can_stream(DType dtype) { return HWY_DYNAMIC_DISPATCH(widens)(dtype); }

void attend_to_chunk(const KeyFormat& format, const KeyStream& stream, const KeyRange& chunk, float* states) {
  HWY_DYNAMIC_DISPATCH(take_chunk)(format, stream, chunk, states);
}

}  // namespace twinrun::cpu::simd
#endif
