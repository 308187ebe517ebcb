#include "tools/verify/lowered.h"

#include <algorithm>
#include <cmath>

#include "runtime/execution/executor.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {
namespace {

constexpr Allowance kBf16Step{1e-2, 1 << 15}, kInt8Step{1e-1, 1 << 15};
constexpr double kBf16Outputs = 2e-2;

bool is_lowered(const Plan& plan) {
  return std::ranges::any_of(plan.steps, [](const Step& step) {
    return step.node->arithmetic != Arithmetic::f32 ||
           std::ranges::any_of(step.subplans, [](const auto& entry) { return is_lowered(entry.second->plan()); });
  });
}

}  // namespace

Allowance allowance_of_step(const Node& node) {
  Allowance allowance;
  for (const Node* step = &node; step != nullptr;) {
    if (step->arithmetic != Arithmetic::f32 && step->def->flops) {
      const Allowance& own = step->arithmetic == Arithmetic::bf16 ? kBf16Step : kInt8Step;
      allowance = {std::hypot(allowance.rms, own.rms), own.last_bits};
    }
    const Wire* data = step->input(0);
    step = data != nullptr && data->origin == nullptr ? data->producer : nullptr;
  }
  return allowance;
}

Allowance allowance_of_outputs(const Plan& plan, double max_error) {
  if (!is_lowered(plan)) return {};
  return {max_error > 0 ? max_error : kBf16Outputs, kBf16Step.last_bits};
}

}  // namespace twinrun
