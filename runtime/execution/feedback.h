// An output that is bound to an input of the next run, as a KV cache is.
#pragma once

#include <optional>

#include "runtime/execution/layout.h"
#include "runtime/graph/kv_cache.h"

namespace twinrun {

struct Feedback {
  size_t input, output;
  /// That of both, so that the value passes from run to run as it lies.
  Placement placement;
};

/// Whether a result may be the caller's own memory. One in a buffer that the run has extended is not.
bool is_shared_state(const Tensor& state);

/// Nothing unless the output is the input with more behind it.
std::optional<CacheAppend> cache_append_of(const Graph& graph, const Feedback& feedback);

}  // namespace twinrun
