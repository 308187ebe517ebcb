// What a KernelRequest says of a node, beyond the node itself.
#pragma once

#include <string_view>
#include <unordered_set>

#include "runtime/execution/compile_hooks.h"
#include "runtime/graph/graph.h"
#include "twinrun/session.h"

namespace twinrun {

/// The algorithm that the user or a tool forces on the node, or nothing.
std::string_view forced_algorithm(const Node& node, const SessionOptions& options, const CompileHooks& hooks);

/// Those whose results follow from the input shapes alone.
std::unordered_set<const Node*> shape_only_nodes(const Graph& graph);

}  // namespace twinrun
