// An online softmax for a few queries, which reads each key and value once, where it lies.
#pragma once

#include <cstddef>
#include <span>

#include "backends/cpu/attention/masked_keys.h"
#include "twinrun/tensor.h"

namespace twinrun::cpu::simd {

inline constexpr int64_t kKeysInChunk = 32;

/// Strides are in elements. A value is dense, and so is a key unless `key_stride` is 1.
struct KeyFormat {
  DType key_type, value_type;
  int64_t key_size, value_size, key_stride, key_feature_stride, value_stride;
  /// A `softcap` of 0 is none.
  float alpha, softcap;
};

struct StreamedQuery {
  /// The mask may be null.
  const float *query, *mask;
  KeyRange visible;
};

/// Queries that share their keys and values.
struct KeyStream {
  const std::byte *keys, *values;
  std::span<const StreamedQuery> queries;
};

/// What a query has made of some keys: its largest score, the total of its weights, and a cache line later the weighted
/// sum of the values. The first starts as the lowest finite number, and the rest as 0.
struct QueryState {
  static constexpr int64_t kPeak = 0, kTotal = 1, kSums = 16;
  static int64_t floats_for(int64_t value_size) { return kSums + (value_size + kSums - 1) / kSums * kSums; }
};

/// Whether this processor can widen the type with a single instruction.
bool can_stream(DType dtype);

/// Takes in up to `kKeysInChunk` keys, and prefetches the chunk after them. `states` has one for each query.
void attend_to_chunk(const KeyFormat& format, const KeyStream& stream, const KeyRange& chunk, float* states);

}  // namespace twinrun::cpu::simd
