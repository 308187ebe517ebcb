// An output that is bound to an input of the next run, as a KV cache is.
#pragma once

#include <optional>

#include "runtime/execution/layout.h"
#include "runtime/graph/graph.h"

namespace twinrun {

struct Feedback {
  size_t input, output;
  /// That of both, so that the value passes from run to run as it lies.
  Layout layout = Layout::plain;
};

/// An output that is its input with one more value concatenated to it.
struct CacheAppend {
  const Node* concat;
  int axis;
};
std::optional<CacheAppend> cache_append_of(const Graph& graph, const Feedback& feedback);

}  // namespace twinrun
