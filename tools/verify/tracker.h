#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/execution/observer.h"
#include "runtime/execution/step_clock.h"
#include "tools/verify/replay.h"

namespace twinrun {

/// Follows a run, and keeps a copy of every step's outputs under the wires of the model as it was loaded.
class Tracker : public StepObserver {
 public:
  explicit Tracker(const Graph& model) : model_(model) {}

  void enter(const Plan& plan, std::span<const Value> inputs, RunState& state) final;
  void before(const StepValues& values) final;
  void after(const StepValues& values) final;
  void leave(std::span<const Value> outputs) final;

 protected:
  /// One run of the model's graph or of a subgraph.
  struct Frame {
    const Graph* source = nullptr;
    std::shared_ptr<Replay> replay;
    std::unordered_map<Slot, Value> slots;
    const Step* running = nullptr;
    StepClock clock;
  };

  /// The outermost first.
  const std::vector<Frame>& frames() const { return frames_; }
  /// As it was before the step, in plain layout.
  Value input_of(const StepValues& values, int index) const;

  virtual void starting(const StepValues& /*values*/) {}
  /// The replay does not hold `outputs` yet.
  virtual void finished(const StepValues& /*values*/, std::span<const Value> /*outputs*/, double /*ms*/) {}
  virtual void leaving(std::span<const Value> /*outputs*/) {}

 private:
  const Graph& model_;
  RunState* state_ = nullptr;
  std::vector<Frame> frames_;
};

}  // namespace twinrun
