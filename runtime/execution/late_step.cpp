#include "runtime/execution/late_step.h"

#include <algorithm>

#include "runtime/core/buffer.h"
#include "runtime/core/storage.h"
#include "runtime/execution/device.h"
#include "runtime/execution/executor.h"
#include "runtime/execution/schedule.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/reference_context.h"

namespace twinrun {
namespace {

class StepServices final : public RunServices {
 public:
  StepServices(const Step& step, RunState& state) : step_(step), state_(state) {}

  std::vector<Value> run_subgraph(const Graph& subgraph, std::span<const Value> inputs) override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      // The subgraph's kernels were chosen for the types and ranks that it declares.
      const Wire& formal = *subgraph.inputs()[i];
      if (formal.use_count() == 0) continue;
      const bool wrong_type = formal.type.dtype != DType::undefined && formal.type.dtype != inputs[i].dtype();
      if (inputs[i].is_tensor() &&
          (wrong_type || (formal.type.dims && formal.type.rank() != inputs[i].tensor().rank()))) {
        NodeView(*step_.node)
            .fail("its subgraph takes '{}' as {}, but is given {}", formal.name, formal.type, Type::of(inputs[i]));
      }
    }
    std::vector<Value> outputs(subgraph.outputs().size());
    step_.subplans.at(&subgraph)->run(inputs, outputs, state_);
    return outputs;
  }

  uint64_t next_seed(const Node& node) override { return state_.next_seed(node); }

 private:
  const Step& step_;
  RunState& state_;
};

/// Runs what makes its own outputs: `compute`, or if that is empty the reference kernel.
void run_unprepared(const Step& step, std::span<Value> values, RunState& state,
                    const decltype(Kernel::compute)& compute = {}) {
  std::vector<Value> plain(step.inputs.size());
  std::vector<const Value*> inputs(step.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (step.inputs[i] < 0) continue;
    const Value& value = values[step.inputs[i]];
    if (step.node->def->reads_only_shapes) {
      inputs[i] = &value;
      continue;
    }
    // `compute` takes values on its device as they are.
    const Placement placement = step.kernel.input_placement(i);
    const bool is_on_device = placement.device != nullptr;
    if (!is_on_device && value.is_tensor() && value.tensor().size() > 0 && value.tensor().data() == nullptr) {
      // The kernel has packed these weights. They meet nothing if the data is empty, so any will do then.
      if (values[step.inputs[0]].tensor().size() > 0)
        NodeView(*step.node).fail("{} cannot take these shapes", step.kernel.name);
      inputs[i] = &(plain[i] = Tensor(value.dtype(), value.tensor().shape()));
      continue;
    }
    inputs[i] =
        placement == Placement{} || (is_on_device && compute) ? &value : &(plain[i] = to_plain(value, placement));
  }
  StepServices services(step, state);
  const std::vector<Value> results = compute ? compute(inputs) : evaluate(*step.node, inputs, &services);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] < 0) continue;
    const Placement placement = step.kernel.output_placement();
    Value& output = values[step.outputs[i]];
    if (placement == Placement{}) {
      // A result may share an input that lives in the arena, whose place is soon taken by something else.
      output = with_copies(results[i], TensorStorage::is_borrowed);
    } else {
      output = placement.device != nullptr && compute ? results[i] : from_plain(results[i].tensor(), placement);
    }
  }
}

LateMemo prepare_now(const Step& step, std::span<const Value> values, std::vector<Shape> shapes) {
  std::vector<Type> types(step.inputs.size());
  std::vector<const Type*> inputs(step.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (step.inputs[i] < 0) continue;
    types[i] = Type::of(values[step.inputs[i]]);
    if (types[i].constant()->data() == nullptr && types[i].constant()->size() > 0) types[i].value = {};
    inputs[i] = &types[i];
  }
  PrepareContext context(*step.node, inputs);
  context.infer();
  LateMemo memo{.input_shapes = std::move(shapes)};
  if (step.kernel.prepare) memo.prepared = prepare_step(step, context).value_or(Prepared{});
  memo.is_reusable = !context.has_read_values();
  for (int i = 0; i < context.output_count() && !memo.prepared.is_reference(); ++i) {
    memo.outputs.push_back(context.has_output(i)
                               ? Tensor::borrow(context.output_type(i).dtype, context.output_shape(i), nullptr)
                               : Tensor());
  }
  return memo;
}

/// The tensor, or a copy if its place is soon taken by something else.
Tensor out_of_arena(const Tensor& tensor, OutputMemory& memory) {
  const Device* device = device_of(tensor);
  if (device == nullptr) return TensorStorage::is_borrowed(tensor) ? tensor.clone() : tensor;
  Tensor kept = tensor;
  if (!buffer_of(tensor)->is_in_arena) return kept;
  memory.on_devices.allocate(*device, kept);
  device->transfer(tensor, kept);
  return kept;
}

bool needs_any_copy(const Value& value, bool (*needs_copy)(const Tensor&)) {
  switch (value.kind()) {
    case Value::Kind::none: break;
    case Value::Kind::tensor: return needs_copy(value.tensor());
    case Value::Kind::map:
      return TensorStorage::is_borrowed(value.map_keys()) || TensorStorage::is_borrowed(value.map_values());
    case Value::Kind::sequence:
      return std::ranges::any_of(value.items(), [&](const Value& item) { return needs_any_copy(item, needs_copy); });
  }
  return false;
}

}  // namespace

Value with_copies(const Value& value, bool (*needs_copy)(const Tensor&)) {
  if (!needs_any_copy(value, needs_copy)) return value;
  if (value.is_tensor()) return value.tensor().clone();
  if (value.kind() == Value::Kind::map) return Value::map(value.map_keys().clone(), value.map_values().clone());
  std::vector<Value> items;
  items.reserve(value.items().size());
  for (const Value& item : value.items()) items.push_back(with_copies(item, needs_copy));
  return Value::sequence(std::move(items), value.dtype());
}

void run_late_step(const Step& step, std::span<Value> values, LateMemo& memo, OutputMemory& memory, RunState& state,
                   StepOutcome& outcome) {
  const auto is_tensor = [&](Slot slot) { return slot < 0 || values[slot].is_tensor(); };
  const bool has_kernel = step.kernel.prepare || step.kernel.compute;
  const auto run_reference = [&](std::string_view refusal) {
    if (has_kernel) require_fallback(step, refusal);
    outcome.ran_reference = true;
    run_unprepared(step, values, state);
  };
  if (!has_kernel || !std::ranges::all_of(step.inputs, is_tensor)) return run_reference("takes only tensors");

  std::vector<Shape> shapes;
  shapes.reserve(step.inputs.size());
  for (Slot slot : step.inputs) shapes.push_back(slot >= 0 ? values[slot].tensor().shape() : Shape{});
  if (!memo.is_reusable || shapes != memo.input_shapes) memo = prepare_now(step, values, std::move(shapes));
  const Prepared& prepared = memo.prepared;
  if (prepared.is_reference())
    return step.kernel.compute ? run_unprepared(step, values, state, step.kernel.compute)
                               : run_reference(prepared.refusal);

  for (size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] < 0) continue;
    Tensor output = memo.outputs[i];
    if (i == 0 && prepared.shares_input >= 0) {
      TensorStorage::share(output, out_of_arena(values[step.inputs[prepared.shares_input]].tensor(), memory));
    } else if (step.kernel.output_space == MemorySpace::device) {
      memory.on_devices.allocate(*step.kernel.device, output);
    } else if (!step.kernel.appends) {
      memory.allocate_late(output);
    }
    values[step.outputs[i]] = std::move(output);
  }
  if (!prepared.run) return;
  const auto scratch = prepared.scratch_bytes > 0 ? allocate_bytes(prepared.scratch_bytes) : nullptr;
  prepared.run(RunContext(values.data(), step.inputs.data(), step.outputs.data(), scratch.get(), &outcome));
  if (outcome.declined) run_declined_step(step, values, state, outcome);
}

void run_declined_step(const Step& step, std::span<Value> values, RunState& state, StepOutcome& outcome) {
  Value& output = values[step.outputs[0]];
  Value place = output;
  // A fault in the inputs is a better reason to stop than the lack of a fallback.
  run_unprepared(step, values, state);
  require_fallback(step, "cannot take these lengths");
  outcome.ran_reference = true;
  if (step.kernel.appends) return;
  copy_contents(place.tensor(), output.tensor());
  output = std::move(place);
}

}  // namespace twinrun
