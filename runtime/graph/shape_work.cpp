#include "runtime/graph/shape_work.h"

#include <algorithm>
#include <ranges>

#include "runtime/core/shape.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

ShapeWork::ShapeWork(const Graph& graph) {
  const auto is_known = [&](const Wire* wire) {
    if (wire == nullptr) return true;
    return wire->producer != nullptr ? from_shapes_.contains(wire->producer) : wire->is_constant();
  };
  for (const Node& node : graph.nodes()) {
    if (is_pure(node) && (node.def->reads_only_shapes || std::ranges::all_of(node.inputs, is_known)))
      from_shapes_.insert(&node);
  }

  const auto is_small = [](const Wire* wire) {
    constexpr int64_t kMostElements = 64;
    const std::optional<Shape> shape = wire != nullptr ? wire->type.shape() : Shape{};
    return shape ? element_count(*shape) <= kMostElements : wire->type.rank() == 1;
  };
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (!from_shapes_.contains(&node)) continue;
    if (node.def->reads_only_shapes || std::ranges::all_of(node.outputs, is_small)) on_sizes_.insert(&node);
    if (node.def->reads_only_shapes || !on_sizes_.contains(&node)) continue;
    for (const Wire* input : node.inputs) {
      if (input != nullptr && input->producer != nullptr) on_sizes_.insert(input->producer);
    }
  }
}

}  // namespace twinrun
