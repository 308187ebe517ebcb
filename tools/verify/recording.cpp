#include "tools/verify/recording.h"

#include "runtime/execution/executor.h"
#include "tools/verify/replay.h"

namespace twinrun {
namespace {

/// Later iterations of a loop get no accumulated error, so that memory stays bounded.
constexpr size_t kMostOccurrences = 1024;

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
  for (int i = 0; i < std::ssize(step.outputs) && !is_reorder(step); ++i) {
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

}  // namespace twinrun
