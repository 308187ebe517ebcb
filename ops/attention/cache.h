// The operators by which a decoder's attention keeps its KV cache, and tells which part of it each query sees. Caches
// are [batch, heads, length, head size].
//
// AppendToCache(fresh, starts, total, past?) gives each sequence its first `starts[b]` entries of `past`, then those of
// `fresh`, then zeros. The result is as long as `past` or as `total`, whichever is more. `least_length` is that of the
// shortest `past` that the model takes.
//
// CutFromCache(cache, starts, counts, length) has `counts[b]` entries from `starts[b]` on, then zeros up to `length`.
//
// A query sees the keys from `firsts` up to `ends`. Both are int64, and broadcast to [batch, queries].
// - KeyMask(length, ends, firsts?) is true for those, as [batch, 1, queries, length].
// - SeenKeys(cache, ends, firsts?) has zeros before the least first and after the greatest end of each sequence.
//   So what lies there, such as the unused room of a cache, need not be read. With `repeats_first`, the first entry
//   that is seen stands in for the zeros. That is for keys, since an infinite query would make NaN of a zero.
#pragma once

#include <cstdint>

#include "runtime/graph/kv_cache.h"

namespace twinrun::cache {

enum AppendInput : uint8_t { kFresh, kStarts, kTotal, kPast };
enum RangeInput : uint8_t { kEnds = 1, kFirsts };

/// Either may be null, but `firsts` needs `ends`.
struct KeyRanges {
  Wire *ends = nullptr, *firsts = nullptr;
};

}  // namespace twinrun::cache
