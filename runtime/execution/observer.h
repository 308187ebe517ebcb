// Watches a plan as it really runs, without changing it.
#pragma once

#include <span>
#include "runtime/execution/plan.h"
#include "runtime/execution/run_state.h"

namespace twinrun {

/// A step's values in a run in progress. They last only for the call that is given them.
class StepValues {
 public:
  StepValues(const Plan& plan, const Step& step, const Value* values, const StepOutcome& outcome)
      : plan_(&plan), step_(&step), values_(values), outcome_(&outcome) {}

  const Step& step() const { return *step_; }
  /// In the kernel's own layout. An input that the kernel has packed has a shape but no elements.
  const Value& raw_input(int index) const { return values_[step_->inputs[index]]; }
  const Value& raw_output(int index) const { return values_[step_->outputs[index]]; }
  /// In plain layout. A step may overwrite an input, so read those before it.
  Value input(int index) const { return plain(step_->inputs[index]); }
  Value output(int index) const { return plain(step_->outputs[index]); }

  /// These three tell what really ran, and are valid after the step. The reference kernel may not have been planned.
  bool ran_reference() const { return outcome_->ran_reference; }
  std::string_view kernel_name() const {
    if (ran_reference()) return kReferenceKernel;
    return outcome_->other_kernel.empty() ? std::string_view(step_->kernel.name) : outcome_->other_kernel;
  }
  std::string_view backend_name() const { return ran_reference() ? kInterpreter : std::string_view(step_->backend); }

 private:
  Value plain(Slot slot) const { return to_plain(values_[slot], plan_->slots[slot].placement); }

  const Plan* plan_;
  const Step* step_;
  const Value* values_;
  const StepOutcome* outcome_;
};

/// The steps of a subgraph come between the two calls for the step that owns it.
/// Steps whose results follow from the input shapes do not run, and are not seen.
class StepObserver {
 public:
  virtual ~StepObserver() = default;
  /// A plan starts: the model's, or that of a subgraph. `state` lasts until the run ends. The values here are plain.
  virtual void enter(const Plan& /*plan*/, std::span<const Value> /*inputs*/, RunState& /*state*/) {}
  virtual void leave(std::span<const Value> /*outputs*/) {}
  /// The run is given up between two steps, with no `leave`, since an int8 layer's data was beyond its calibrated
  /// range. It starts again from `enter`, with the session's float32 plan.
  virtual void restart() {}
  /// Otherwise the step computes even the rows that no output depends on, so that all its values are the model's.
  virtual bool lets_skip_rows(const Step& /*step*/) const { return false; }
  virtual void before(const StepValues& values) = 0;
  virtual void after(const StepValues& values) = 0;
};

/// One that reads no values, so that each step does just what it does unwatched.
class TimingObserver : public StepObserver {
 public:
  bool lets_skip_rows(const Step& /*step*/) const final { return true; }
};

}  // namespace twinrun
