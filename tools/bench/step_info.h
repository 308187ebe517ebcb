#pragma once

#include <string>
#include <vector>

#include "runtime/execution/plan.h"

namespace twinrun {

/// How reports name a step.
struct StepInfo {
  explicit StepInfo(const Step& step) : op(step.node->op()), backend(step.backend), kernel(step.kernel.name) {
    for (const SourceNode& source : step.node->sources) nodes.push_back(source.name);
  }

  std::string op;
  std::string backend;
  std::string kernel;
  std::vector<std::string> nodes;
};

}  // namespace twinrun
