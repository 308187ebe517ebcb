#include "runtime/execution/overlaps.h"

#include <algorithm>

#include "runtime/core/storage.h"

namespace twinrun {
namespace {

bool overlaps_any_part(const Tensor& buffer, const Value& value) {
  if (value.is_tensor()) return overlap(buffer, value.tensor());
  if (value.kind() == Value::Kind::map) return overlap(buffer, value.map_keys()) || overlap(buffer, value.map_values());
  return value.kind() == Value::Kind::sequence &&
         std::ranges::any_of(value.items(), [&](const Value& item) { return overlaps_any_part(buffer, item); });
}

}  // namespace

bool overlap(const Tensor& a, const Tensor& b) {
  const auto begin = [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); };
  if (a.size() == 0 || b.size() == 0 || a.data() == nullptr || b.data() == nullptr) return false;
  return begin(a) <= begin(b) ? begin(b) - begin(a) < a.byte_size() : begin(a) - begin(b) < b.byte_size();
}

Overlaps::Overlaps(const Plan& plan) {
  if (std::ranges::all_of(plan.steps, [](const Step& step) { return step.kernel.updated_input < 0; })) return;
  std::vector<int> readers(plan.slots.size());
  for (const Slot slot : plan.outputs) ++readers[slot];
  for (const Step& step : plan.steps) {
    for (const Slot slot : step.inputs) {
      if (slot >= 0 && !step.depends_on_shapes_only) ++readers[slot];
    }
  }
  for (const Step& step : plan.steps) {
    if (step.kernel.updated_input < 0) continue;
    const Slot updated = step.inputs[step.kernel.updated_input];
    const size_t input = std::ranges::find(plan.inputs, updated) - plan.inputs.begin();
    const size_t output = std::ranges::find(plan.outputs, step.outputs[0]) - plan.outputs.begin();
    if (input < plan.inputs.size() && output < plan.outputs.size() && readers[updated] == 1)
      updates_.push_back({&step, input, output});
  }
}

bool Overlaps::Update::is_in_place(std::span<const Value> outputs, std::span<const Value> inputs) const {
  if (!outputs[output].is_tensor() || !inputs[input].is_tensor()) return false;
  const Tensor &buffer = outputs[output].tensor(), &given = inputs[input].tensor();
  return buffer.data() == given.data() && buffer.dtype() == given.dtype() && buffer.shape() == given.shape();
}

std::vector<Value> Overlaps::apart_from_inputs(std::span<const Value> outputs, std::span<const Value> inputs) const {
  std::vector<Value> apart;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].is_tensor()) continue;
    const Tensor& buffer = outputs[i].tensor();
    const auto update = std::ranges::find(updates_, i, &Update::output);
    const int allowed = update != updates_.end() && update->is_in_place(outputs, inputs) ? 1 : 0;
    if (std::ranges::count_if(inputs, [&](const Value& input) { return overlaps_any_part(buffer, input); }) <= allowed)
      continue;
    if (apart.empty()) apart.assign(outputs.begin(), outputs.end());
    apart[i] = TensorStorage::uninitialized(buffer.dtype(), buffer.shape());
  }
  return apart;
}

bool Overlaps::may_overwrite(const Step& step, std::span<const Value> outputs, std::span<const Value> inputs) const {
  if (step.kernel.updated_input < 0) return false;
  const auto update = std::ranges::find(updates_, &step, &Update::step);
  return update != updates_.end() && update->is_in_place(outputs, inputs);
}

}  // namespace twinrun
