#include "runtime/execution/feedback.h"

#include "runtime/core/buffer.h"
#include "runtime/core/storage.h"

namespace twinrun {

bool is_shared_state(const Tensor& state) { return buffer_of(state) == nullptr && TensorStorage::is_shared(state); }

std::optional<CacheAppend> cache_append_of(const Graph& graph, const Feedback& feedback) {
  const std::optional<CacheAppend> append = cache_append_of(graph.outputs()[feedback.output].wire);
  return append && append->past == graph.inputs()[feedback.input] ? append : std::nullopt;
}

}  // namespace twinrun
