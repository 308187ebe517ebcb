#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "runtime/execution/observer.h"

namespace twinrun {

/// Whether the step only gives a value another layout.
inline bool is_reorder(const Step& step) {
  return step.node->input(0) != nullptr && step.node->input(0) == step.node->output();
}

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

}  // namespace twinrun
