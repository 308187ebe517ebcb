// Runs a step that could not be prepared ahead, from the values that reach it.
#pragma once

#include <span>

#include "runtime/execution/output_memory.h"
#include "runtime/execution/plan.h"
#include "runtime/execution/run_state.h"

namespace twinrun {

/// What a late step was last prepared for. Its shapes often repeat, as in the part of a graph that follows an If.
struct LateMemo {
  std::vector<Shape> input_shapes;
  std::vector<Tensor> outputs;  ///< Without memory.
  Prepared prepared;
  bool is_reusable = false;
};

/// Every output gets memory that it keeps alive by itself.
void run_late_step(const Step& step, std::span<Value> values, LateMemo& memo, OutputMemory& memory, RunState& state,
                   StepOutcome& outcome);

/// Runs the reference kernel for one that has called `RunContext::decline`. Outputs that have memory keep it.
void run_declined_step(const Step& step, std::span<Value> values, RunState& state, StepOutcome& outcome);

/// `value`, with a copy in place of each tensor that `needs_copy` picks.
/// A map offers its tensors only for reading, so maps may share them: they are copied only if they are borrowed.
Value with_copies(const Value& value, bool (*needs_copy)(const Tensor&));

}  // namespace twinrun
