#include "runtime/execution/requests.h"

#include <algorithm>

#include "runtime/graph/op_registry.h"
#include "runtime/graph/partition.h"

namespace twinrun {
namespace {

std::string_view forced_algorithm(const Node& node, const SessionOptions& options, const CompileHooks& hooks) {
  if (is_partition(node)) return {};
  if (hooks.confined_to && !hooks.confined_to->contains(node.sources.front().id)) return "reference";
  for (const auto& [op, algorithm] : options.kernels) {
    // A fused node answers to the operators that it stands for.
    const auto is_named = [&](const SourceNode& source) { return source.op == op; };
    const bool is_fused = node.def->domain == kTwinrunDomain;
    if (node.op() == op || (is_fused && std::ranges::any_of(node.sources, is_named))) return algorithm;
  }
  return {};
}

}  // namespace

RequestTerms terms_for(const Node& node, const SessionOptions& options, const CompileHooks& hooks,
                       bool depends_on_shapes_only) {
  return {.algorithm = forced_algorithm(node, options, hooks),
          .depends_on_shapes_only = depends_on_shapes_only,
          .is_reproducible = options.reproducible};
}

std::unordered_set<const Node*> shape_only_nodes(const Graph& graph) {
  std::unordered_set<const Node*> nodes;
  const auto follows_from_shapes = [&](const Wire* wire) {
    if (wire == nullptr) return true;
    return wire->producer != nullptr ? nodes.contains(wire->producer) : wire->is_constant();
  };
  for (const Node& node : graph.nodes()) {
    if (is_pure(node) && (node.def->reads_only_shapes || std::ranges::all_of(node.inputs, follows_from_shapes)))
      nodes.insert(&node);
  }
  return nodes;
}

}  // namespace twinrun
