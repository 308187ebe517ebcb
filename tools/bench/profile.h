// Where a run's time and arithmetic go.
#pragma once

#include <span>
#include <vector>

#include "tools/bench/step_info.h"
#include "twinrun/session.h"

namespace twinrun {

/// For one run. The steps of a subgraph are listed on their own, and do not count towards the step that owns them.
struct StepProfile {
  StepInfo step;
  std::string result;  ///< The type and shape of its first output.
  double ms = 0;
  double flops = 0;
};

/// The mean of `runs` runs, in the order in which steps first ran.
std::vector<StepProfile> profile(const Session& session, std::span<const Value> inputs, size_t runs);
double total_flops(const std::vector<StepProfile>& steps);

}  // namespace twinrun
