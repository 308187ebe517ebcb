#pragma once

#include <string>
#include <vector>

#include "runtime/execution/plan.h"

namespace twinrun {

/// How reports name a step.
struct StepInfo {
  explicit StepInfo(const Step& step) : StepInfo(step, step.backend, step.kernel.name) {}
  /// For a step that may have run otherwise than was planned.
  StepInfo(const Step& step, std::string_view backend, std::string_view kernel)
      : op(step.node->op()), backend(backend), kernel(kernel) {
    for (const SourceNode& source : step.node->sources) nodes.push_back(source.name);
  }

  std::string op;
  std::string backend;
  std::string kernel;
  std::vector<std::string> nodes;
};

}  // namespace twinrun
