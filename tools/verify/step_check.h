// Checks each step of a plan, as it runs, against the model's own nodes on that step's actual inputs.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "runtime/execution/plan.h"
#include "runtime/graph/bounded.h"
#include "runtime/graph/precisions.h"
#include "tools/verify/compare.h"
#include "tools/verify/replay.h"

namespace twinrun {

struct StepCheckOptions {
  /// What the user has asked the backend for.
  Precisions precisions;
  /// Unless `is_strict`, it only lets more pass: by its `atol`, and by an `rtol` that is looser than the default.
  ToleranceOverride tolerance;
  /// An element beyond `tolerance` fails, whatever its bound.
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
  /// Whether the kernel did not compute its own node; otherwise that node is not what the model meant.
  /// Unknown if the session has not kept the kernel's weights.
  std::optional<bool> is_in_kernel;
  /// The numbers of the rewrites that led to the step, and the operators that `--kernel` knows it by.
  std::vector<int> rewrites;
  std::vector<std::string> ops;
  StepCheckOptions found_with;
};

/// What the verifier keeps of a step beside its report.
struct StepNotes {
  /// Null for the check of a graph's outputs.
  const Step* step = nullptr;
  /// The nodes of the model's own graph that it stands for or lies in.
  std::set<int> outer_ids;
  Tipping tipping = Tipping::none;
  /// Of the bits of its outputs.
  size_t digest = 0;
  /// It is a group of nodes whose bound says little, and its result is not the reference's.
  bool is_inconclusive = false;
};

struct CheckedRun {
  std::vector<Value> outputs;
  /// Of the bits of each.
  std::vector<size_t> digests;
  std::vector<StepReport> steps;
  /// One for each of `steps`.
  std::vector<StepNotes> notes;
  std::optional<FaultSite> fault;
  /// A step after the fault has failed, so there are no outputs.
  bool is_cut_short = false;
  /// The steps are those of the float32 plan, since data was beyond the range of an int8 layer.
  bool has_restarted = false;
  /// The model's wires whose values are beyond their bounds.
  std::set<const Wire*> wrong_wires;
};

/// It is told what share of the steps is done.
using StepProgress = std::function<void(double)>;

/// Runs the session once. Random operators draw as in its first run.
CheckedRun check_steps(const Model& model, const Session& session, std::span<const Value> inputs,
                       const StepCheckOptions& options, const StepProgress& progress = nullptr);

}  // namespace twinrun
