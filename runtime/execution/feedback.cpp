#include "runtime/execution/feedback.h"

namespace twinrun {

std::optional<CacheAppend> cache_append_of(const Graph& graph, const Feedback& feedback) {
  const Wire *past = graph.inputs()[feedback.input], *present = graph.outputs()[feedback.output].wire;
  while (present->producer != nullptr && present->producer->is("Identity")) present = present->producer->input(0);
  const Node* concat = present->producer;
  if (concat == nullptr || !concat->is("Concat") || concat->inputs.size() != 2 || concat->input(0) != past ||
      !past->type.dims || !(kNumbers | kBool).contains(past->type.dtype))
    return std::nullopt;
  const NodeView view(*concat);
  return CacheAppend{concat, view.axis(view.int_attr("axis", 1), past->type.rank())};
}

}  // namespace twinrun
