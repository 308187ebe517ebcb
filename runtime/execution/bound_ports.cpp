#include "runtime/execution/bound_ports.h"

#include <algorithm>

#include "runtime/core/buffer.h"
#include "runtime/execution/device.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

BoundPorts::BoundPorts(const Plan& plan) {
  std::vector<int> readers(plan.slots.size());
  std::vector<const Device*> uploaders(plan.slots.size()), downloaders(plan.slots.size());
  for (const Slot slot : plan.outputs) ++readers[slot];
  for (const Step& step : plan.steps) {
    for (const Slot slot : step.inputs) {
      if (slot >= 0 && !step.node->def->reads_only_shapes) ++readers[slot];
    }
    if (step.kernel.device == nullptr || !step.kernel.device->has_parts()) continue;
    if (step.uploads) uploaders[step.inputs[0]] = step.kernel.device;
    if (step.downloads) downloaders[step.outputs[0]] = step.kernel.device;
  }
  for (const Slot slot : plan.inputs)
    inputs_.push_back(readers[slot] == 1 && uploaders[slot] != nullptr ? uploaders[slot]
                                                                       : plan.slots[slot].placement.device);
  for (const Slot slot : plan.outputs) outputs_.push_back(readers[slot] == 1 ? downloaders[slot] : nullptr);
}

std::vector<Value> BoundPorts::reachable(std::span<const Value> inputs) const {
  std::vector<Value> moved;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Device* device = device_of(inputs[i]);
    if (device == nullptr || device == inputs_[i]) continue;
    if (moved.empty()) moved.assign(inputs.begin(), inputs.end());
    moved[i] = downloaded(inputs[i].tensor());
  }
  return moved;
}

bool BoundPorts::share_memory(std::span<const Value> some, std::span<const Value> others) {
  return std::ranges::any_of(others, [&](const Value& other) {
    const auto is_same = [&](const Value& one) {
      return device_of(one) != nullptr && buffer_of(one.tensor()) == buffer_of(other.tensor());
    };
    return device_of(other) != nullptr && std::ranges::any_of(some, is_same);
  });
}

bool BoundPorts::can_write(size_t output, const Tensor& buffer) const {
  return device_of(buffer) == nullptr || device_of(buffer) == outputs_[output];
}

}  // namespace twinrun
