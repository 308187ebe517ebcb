#include "runtime/execution/feedback.h"

namespace twinrun {

std::optional<CacheAppend> cache_append_of(const Graph& graph, const Feedback& feedback) {
  const std::optional<CacheAppend> append = cache_append_of(graph.outputs()[feedback.output].wire);
  return append && append->past == graph.inputs()[feedback.input] ? append : std::nullopt;
}

}  // namespace twinrun
