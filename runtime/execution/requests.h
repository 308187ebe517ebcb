// What a KernelRequest says of a node, beyond the node itself.
#pragma once

#include <unordered_set>

#include "runtime/execution/backend.h"
#include "runtime/execution/compile_hooks.h"
#include "runtime/graph/graph.h"
#include "twinrun/session.h"

namespace twinrun {

RequestTerms terms_for(const Node& node, const SessionOptions& options, const CompileHooks& hooks,
                       bool depends_on_shapes_only);

/// Those whose results follow from the input shapes alone.
std::unordered_set<const Node*> shape_only_nodes(const Graph& graph);

}  // namespace twinrun
