#pragma once

#include <memory>
#include <vector>

#include "runtime/execution/backend.h"
#include "runtime/execution/compile_hooks.h"
#include "runtime/execution/plan.h"

namespace twinrun {

using Backends = std::vector<std::shared_ptr<const Backend>>;

/// Picks a kernel for each node, converts layouts and copies between devices where neighbours disagree, and releases
/// weights that kernels packed.
Plan lower(Graph graph, const Backends& backends, const SessionOptions& options, const CompileHooks& hooks,
           std::span<const Feedback> feedback, SharedWeights& shared_weights);

/// The same graph with a Feedback. Only the steps that meet a cache get new kernels, so no weights are packed again.
Plan lower_again(const Plan& plain, const Backends& backends, const SessionOptions& options,
                 std::span<const Feedback> feedback);

}  // namespace twinrun
