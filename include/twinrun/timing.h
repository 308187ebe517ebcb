// The time of each step in one run.
#pragma once

#include <string>
#include <vector>

#include "twinrun/session.h"

#pragma GCC visibility push(default)
namespace twinrun {

struct StepTime {
  std::string node;  ///< The last of the model's nodes that the step stands for.
  std::string op, kernel;
  /// From the start of the run. A step includes those of its subgraphs.
  double start_ms = 0, ms = 0;
};

/// `session.run(inputs, buffers)`, which adds an entry to `steps` as each one ends.
std::vector<Value> run_timed(const Session& session, const Inputs& inputs, std::vector<StepTime>& steps,
                             const OutputBuffers& buffers = {});

}  // namespace twinrun
#pragma GCC visibility pop
