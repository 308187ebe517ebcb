#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>

#include "runtime/execution/feedback.h"
#include "runtime/execution/kernel.h"
#include "runtime/graph/precisions.h"

namespace twinrun {

/// What StatefulSession and the tools may ask of a compilation, beyond a session's options.
struct CompileHooks {
  /// Rewriting stops after the application with this number.
  size_t rewrite_limit = SIZE_MAX;
  /// Weights that kernels have packed stay in the plan, for observers to read.
  bool keeps_weights = false;
  /// Sees every kernel before it joins the plan, and may wrap it.
  std::function<void(Kernel&)> instrument;
  /// If it is set, only the nodes with these ids go to the backend; the others have their reference kernel forced.
  std::optional<std::set<int>> confined_to;
  /// If it is false, a backend that takes groups of nodes gets each by itself.
  bool groups_nodes = true;
  /// Stands in for the precision and the settings file of the options.
  std::optional<Precisions> precisions;
  /// No float32 plan is made, so a run goes on with the data that its int8 layers have clipped.
  bool ignores_clipping = false;
  /// The plan takes and gives these values in their own layouts, and appends to those that grow.
  std::vector<Feedback> feedback;
  /// As `feedback`, but in a second plan, for the runs that ask for it.
  std::vector<Feedback> optional_feedback;
  /// A run that `draws_as_new` draws as the run of this number does.
  uint64_t first_run = 0;
};

}  // namespace twinrun
