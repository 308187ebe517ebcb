#include "tools/verify/methods.h"

#include "runtime/graph/op_registry.h"
#include "runtime/graph/partition.h"
#include "tools/verify/compare.h"
#include "tools/verify/lowered.h"

namespace twinrun {
namespace {

/// A constant's first elements tell it from others well enough, since a node's own step has the last word.
size_t number_of_constant(const Tensor& constant) {
  constexpr size_t kMostBytes = 256;
  if (constant.dtype() == DType::string) return 0;
  const auto bytes = static_cast<int64_t>(std::min(constant.byte_size(), kMostBytes));
  return combined(digest_of(Tensor::borrow(DType::u8, {bytes}, constant.data())), constant.size());
}

}  // namespace

void Methods::note(const Step& step, const Graph& source, const Precisions& precisions) {
  if (!step.node->def->flops) return;
  const Method method{step.kernel.error_pattern, precision_of(*step.node, precisions), is_partition(*step.node)};
  const bool is_plain =
      method.pattern.is_plain() && method.precision.arithmetic == Arithmetic::f32 && !method.takes_liberties;
  if (!is_plain && numbered_.insert(&source).second) number_nodes(source);
  for (const SourceNode& node : step.node->sources) {
    by_id_[node.id] = is_plain ? std::nullopt : std::optional(method);
    for (auto [next, last] = numbers_by_id_.equal_range(node.id); next != last && !is_plain; ++next)
      by_number_[next->second] = method;
  }
}

const Method* Methods::of(const Node& node) const {
  if (const auto own = by_id_.find(node.sources.front().id); own != by_id_.end()) {
    const std::optional<Method>& method = own->second;
    return method ? &*method : nullptr;
  }
  const auto number = numbers_.find(&node);
  const auto twin = number != numbers_.end() ? by_number_.find(number->second) : by_number_.end();
  return twin != by_number_.end() ? &twin->second : nullptr;
}

void Methods::number_nodes(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    size_t number = std::hash<const void*>()(node.def);
    for (const Wire* input : node.inputs) {
      if (input == nullptr) continue;
      number = combined(number, input->producer != nullptr ? numbers_.at(input->producer)
                                : input->is_constant()     ? number_of_constant(*input->type.constant())
                                                           : std::hash<const void*>()(input));
    }
    numbers_[&node] = number;
    if (node.def->flops) numbers_by_id_.emplace(node.sources.front().id, number);
  }
}

}  // namespace twinrun
