// What a model holds and how it will run, without running it.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "tools/bench/step_info.h"
#include "twinrun/session.h"

namespace twinrun {

/// Subgraphs included.
struct ModelSummary {
  std::map<std::string, int64_t> operators;  ///< How many nodes have each.
  int64_t parameters = 0;
  int64_t parameter_bytes = 0;
};
ModelSummary summarize(const Model& model);

/// The arithmetic of one run on inputs of these shapes. Nodes whose shapes depend on data are left out.
double count_flops(const Model& model, std::span<const Value> inputs);

struct PlannedStep {
  StepInfo step;
  int depth = 0;  ///< How many subgraphs it lies within.
  std::string note;
};
/// The steps of a subgraph follow the step that owns it. A kernel that is known to refuse its shapes gives way to the
/// reference kernel, or throws if fallback is off. Without `inputs`, only the sizes that the model declares are known.
std::vector<PlannedStep> planned_steps(const Session& session, std::span<const Value> inputs = {});

}  // namespace twinrun
