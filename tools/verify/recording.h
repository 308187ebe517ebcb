// How far a run has drifted from the reference's, step by step.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "runtime/execution/observer.h"
#include "twinrun/session.h"

namespace twinrun {

/// Observes the reference's run, and keeps the values that the steps of another plan will be compared with.
class Recording final : public StepObserver {
 public:
  /// It leaves out the outputs of `model`, which the run hands over without a copy.
  Recording(const Plan& other, const Graph& model);

  void before(const StepValues& /*values*/) override {}
  void after(const StepValues& values) override;

  /// What the run has returned.
  void add_outputs(std::span<const Value> outputs);

  /// The next value that the model's wire took, which is then forgotten.
  std::optional<Value> take(const Wire* origin);

 private:
  void expect(const Plan& plan);

  const Graph& model_;
  std::unordered_map<const Wire*, std::deque<Value>> values_;
};

/// Runs the session, and gives the relative RMS error of each step whose result `reference` has too.
std::map<const Step*, double> accumulated_errors(const Session& session, std::span<const Value> inputs,
                                                 Recording& reference);

}  // namespace twinrun
