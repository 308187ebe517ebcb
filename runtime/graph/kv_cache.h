// Finds a decoder's KV cache by its structure: an input that comes out again with more behind it.
#pragma once

#include <optional>
#include <vector>

#include "runtime/graph/graph.h"

namespace twinrun {

/// Of the caches of attention's operators, which are [batch, heads, length, head size].
inline constexpr int kTokenAxis = 2;

/// A value that is an input of its graph, extended along one axis.
struct CacheAppend {
  /// It may be an If, of which a branch does the work.
  const Node* node;
  const Wire* past;
  int axis;
};
std::optional<CacheAppend> cache_append_of(const Wire* present);

/// The same, but only for a stack of matrices.
std::optional<CacheAppend> kv_append_of(const Wire* present);

/// Positions among the graph's inputs and outputs.
struct KvCache {
  size_t input, output;
  int axis;
};
/// Those whose length may change from run to run.
std::vector<KvCache> kv_caches(const Graph& graph);
bool has_kv_cache(const Graph& graph);

}  // namespace twinrun
