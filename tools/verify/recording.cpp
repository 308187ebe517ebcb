#include "tools/verify/recording.h"

#include "api/session_access.h"
#include "runtime/execution/executor.h"
#include "tools/verify/compare.h"
#include "tools/verify/replay.h"

namespace twinrun {
namespace {

/// Later iterations of a loop get no accumulated error, so that memory stays bounded.
constexpr size_t kMostOccurrences = 1024;

/// Whether the step only gives a value another layout or type.
bool only_converts(const Step& step) {
  const Wire *input = step.node->input(0), *output = step.node->output();
  return input != nullptr && output != nullptr && input->origin == output->origin;
}

class Accumulator final : public StepObserver {
 public:
  explicit Accumulator(Recording& reference) : reference_(reference) {}

  void before(const StepValues& /*values*/) override {}
  void after(const StepValues& values) override {
    const Step& step = values.step();
    for (int i = 0; i < std::ssize(step.outputs) && !only_converts(step); ++i) {
      const Wire* origin = step.outputs[i] >= 0 ? step.node->outputs[i]->origin : nullptr;
      const std::optional<Value> expected = reference_.take(origin);
      if (!expected) continue;
      const Comparison comparison = compare(*expected, in_type_of(*origin, values.output(i)), {});
      if (comparison.mismatch.empty()) errors[&step] = std::max(errors[&step], comparison.relative_rms_error);
    }
  }

  std::map<const Step*, double> errors;

 private:
  Recording& reference_;
};

}  // namespace

Recording::Recording(const Plan& other, const Graph& model) : model_(model) {
  expect(other);
  for (const GraphOutput& output : model.outputs()) values_.erase(output.wire);
}

void Recording::expect(const Plan& plan) {
  for (const Step& step : plan.steps) {
    for (const Wire* output : step.node->outputs) {
      if (output != nullptr && output->origin != nullptr) values_[output->origin];
    }
    for (const auto& [subgraph, executor] : step.subplans) expect(executor->plan());
  }
}

void Recording::after(const StepValues& values) {
  const Step& step = values.step();
  for (int i = 0; i < std::ssize(step.outputs) && !only_converts(step); ++i) {
    const auto wanted = step.outputs[i] >= 0 ? values_.find(step.node->outputs[i]->origin) : values_.end();
    if (wanted != values_.end() && wanted->second.size() < kMostOccurrences)
      wanted->second.push_back(snapshot(values.output(i)));
  }
}

void Recording::add_outputs(std::span<const Value> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) values_[model_.outputs()[i].wire] = {outputs[i]};
}

std::optional<Value> Recording::take(const Wire* origin) {
  const auto found = values_.find(origin);
  if (found == values_.end() || found->second.empty()) return std::nullopt;
  Value value = std::move(found->second.front());
  found->second.pop_front();
  return value;
}

std::map<const Step*, double> accumulated_errors(const Session& session, std::span<const Value> inputs,
                                                 Recording& reference) {
  Accumulator accumulator(reference);
  std::vector<Value> outputs(session.outputs().size());
  run_session(session, inputs, outputs, {.observer = &accumulator, .draws_as_new = true});
  return std::move(accumulator.errors);
}

}  // namespace twinrun
