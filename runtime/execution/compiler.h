// Graph to plan: rewrites first, then a kernel for each node.
#pragma once

#include <memory>
#include <vector>

#include "runtime/execution/backend.h"
#include "runtime/execution/compile_hooks.h"
#include "runtime/execution/executor.h"

namespace twinrun {

struct CompiledGraph {
  std::shared_ptr<const Executor> executor;
  /// The plan with `CompileHooks::optional_feedback`, or null.
  std::shared_ptr<const Executor> growing;
  std::vector<AppliedRewrite> rewrites;
  /// If the plan has calibrated int8 layers: the same graph with no layer lowered. Otherwise null.
  std::shared_ptr<const CompiledGraph> float32;

  /// As `Executor::run`. A run whose data is beyond a calibrated range starts again with `float32`.
  void run(std::span<const Value> inputs, std::span<Value> outputs, RunState& state, bool for_caller = false) const;
  void release_memory() const;
};

/// A node goes to the first of `backends` that takes it. Kernels may refer to their backend, which must outlive them.
CompiledGraph compile(Graph graph, const std::vector<std::shared_ptr<const Backend>>& backends,
                      const SessionOptions& options, const Precisions& precisions, const CompileHooks& hooks = {});

}  // namespace twinrun
