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
  explicit Recording(const Plan& other) { expect(other); }

  void before(const StepValues& /*values*/) override {}
  void after(const StepValues& values) override;

  /// The next value that the model's wire took, which is then forgotten.
  std::optional<Value> take(const Wire* origin);

 private:
  void expect(const Plan& plan);

  std::unordered_map<const Wire*, std::deque<Value>> values_;
};

}  // namespace twinrun
