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
                       const ShapeWork& shape_work) {
  return {.algorithm = forced_algorithm(node, options, hooks),
          .depends_on_shapes_only = shape_work.follows_from_shapes(node),
          .is_size_arithmetic = shape_work.is_size_arithmetic(node),
          .is_reproducible = options.reproducible};
}

}  // namespace twinrun
