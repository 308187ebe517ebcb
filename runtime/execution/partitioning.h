#pragma once

#include "runtime/execution/lowering.h"

namespace twinrun {

/// Makes a Partition of each group of nodes that a backend wants to compile together.
/// Only the backends before the first one that does not answer `Backend::grouping` get groups.
void partition(Graph& graph, const Backends& backends, const SessionOptions& options, const CompileHooks& hooks);

}  // namespace twinrun
