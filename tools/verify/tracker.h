#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/execution/observer.h"
#include "runtime/execution/step_clock.h"
#include "runtime/graph/precisions.h"
#include "tools/verify/replay.h"

namespace twinrun {

/// Follows a run, and keeps a copy of every step's outputs under the wires of the model as it was loaded.
/// The model's own outputs are not copied, since no step may write to them again.
class Tracker : public StepObserver {
 public:
  /// `precisions` tells what the bytes of tuned layers stand for.
  explicit Tracker(const Graph& model, Precisions precisions = {})
      : model_(model), precisions_(std::move(precisions)) {}

  void enter(const Plan& plan, std::span<const Value> inputs, RunState& state) final;
  void before(const StepValues& values) final;
  void after(const StepValues& values) final;
  void leave(std::span<const Value> outputs) final;
  void restart() override { frames_.clear(); }

 protected:
  /// One run of the model's graph or of a subgraph.
  struct Frame {
    const Plan* plan = nullptr;
    const Graph* source = nullptr;
    std::shared_ptr<Replay> replay;
    /// Those that steps to come will read.
    std::unordered_map<Slot, Value> slots;
    const Step* running = nullptr;
    StepClock clock;
  };

  /// The outermost first.
  const std::vector<Frame>& frames() const { return frames_; }
  const Precisions& precisions() const { return precisions_; }
  /// As it was before the step, in plain layout.
  Value input_of(const StepValues& values, int index) const;

  virtual void entered() {}
  virtual void starting(const StepValues& /*values*/) {}
  /// The replay does not hold `outputs` yet.
  virtual void finished(const StepValues& /*values*/, std::span<const Value> /*outputs*/, double /*ms*/) {}
  /// Now it holds this one.
  virtual void kept(const Wire* /*origin*/) {}
  virtual void leaving(std::span<const Value> /*outputs*/) {}

 private:
  void keep(const Wire& wire, const Value& value);

  const Graph& model_;
  Precisions precisions_;
  RunState* state_ = nullptr;
  std::vector<Frame> frames_;
};

}  // namespace twinrun
