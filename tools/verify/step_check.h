// Checks each step of a plan, as it runs, against the model's own nodes on that step's actual inputs.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "tools/verify/compare.h"
#include "tools/verify/recording.h"
#include "tools/verify/replay.h"

namespace twinrun {

struct StepCheckOptions {
  /// Unless `is_strict`, this can only loosen the default.
  ToleranceOverride tolerance;
  /// `tolerance` holds as it is given, and an ill-conditioned step is not excused.
  bool is_strict = false;
  /// If not empty, only the steps that stand for one of these nodes are checked.
  std::set<int> only;
};

/// Where a step first went wrong.
struct FaultSite {
  StepReport step;
  /// The model's graph or one of its subgraphs, and its values in the run that went wrong.
  const Graph* graph = nullptr;
  std::shared_ptr<Replay> replay;
  /// The nodes that were replayed for the step.
  std::set<int> node_ids;
  /// The kernel did not compute its own node; otherwise that node is not what the model meant.
  bool is_in_kernel = false;
  /// The numbers of the rewrites that led to the step, and the operators that `--kernel` knows it by.
  std::vector<int> rewrites;
  std::vector<std::string> ops;
  StepCheckOptions found_with;
};

/// A step whose result is beyond the tolerance from the reference's whole run.
struct Divergence {
  size_t step = 0;
  /// Those of the step in the model's own graph that is or holds it.
  std::vector<SourceNode> sources;
  Verdict sensitivity = Verdict::ill_conditioned;
};

struct CheckedSteps {
  std::vector<StepReport> steps;
  std::optional<FaultSite> fault;
  /// In running order.
  std::vector<Divergence> divergences;
};

/// `session` keeps its weights, and has run `inputs` before, so that it has settled how it treats NaN.
/// Without a `reference` there are no accumulated errors.
CheckedSteps check_steps(const Model& model, const Session& session, std::span<const Value> inputs,
                         const StepCheckOptions& options, Recording* reference = nullptr);

}  // namespace twinrun
