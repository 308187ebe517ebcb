#include "tools/verify/tracker.h"

#include "runtime/core/storage.h"
#include "runtime/execution/executor.h"
#include "runtime/execution/late_step.h"
#include "tools/verify/lowered.h"

namespace twinrun {
namespace {

const Graph* source_of(const Plan& plan, const Step& owner) {
  for (const auto& [subgraph, executor] : owner.subplans) {
    if (&executor->plan() == &plan) return subgraph;
  }
  return nullptr;
}

/// Other steps read that value unrounded. It may stand for several of the model's, once a rewrite has dropped a move.
bool rounds_a_shared_value(const Node& node) {
  if (!node.is("Cast") || !is_half(node.output()->type.dtype)) return false;
  const Wire& wide = *node.input(0);
  return wide.type.dtype == DType::f32 && wide.use_count() > 1 && wide.origin != nullptr &&
         wide.origin->type.dtype == node.output()->type.dtype;
}

}  // namespace

void Tracker::enter(const Plan& plan, std::span<const Value> inputs, RunState& state) {
  state_ = &state;
  const Graph* source = frames_.empty() ? &model_ : source_of(plan, *frames_.back().running);
  // A subgraph's inputs may lie in the outer arena, and a fault's replay outlives that.
  std::vector<Value> kept(inputs.begin(), inputs.end());
  for (Value& input : kept) input = frames_.empty() ? input : with_copies(input, TensorStorage::is_borrowed);
  frames_.push_back({.plan = &plan, .source = source, .replay = std::make_shared<Replay>(*source, kept)});
  entered();
}

void Tracker::before(const StepValues& values) {
  frames_.back().running = &values.step();
  if (!is_pure(*values.step().node)) frames_.back().replay->draw_as(*state_);
  starting(values);
  frames_.back().clock = StepClock(values.step());
}

void Tracker::after(const StepValues& values) {
  Frame& frame = frames_.back();
  const double ms = frame.clock.stop();
  const Step& step = values.step();
  std::vector<Value> outputs(step.outputs.size());
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (step.outputs[i] < 0) continue;
    const Value& raw = values.raw_output(i);
    const bool is_handed_over = frames_.size() == 1 &&
                                frame.plan->slots[step.outputs[i]].last_use >= std::ssize(frame.plan->steps) &&
                                raw.is_tensor() && !TensorStorage::is_borrowed(raw.tensor());
    const bool is_plain = frame.plan->slots[step.outputs[i]].placement == Placement{};
    outputs[i] = !is_plain ? values.output(i) : is_handed_over ? raw : snapshot(raw);
  }
  finished(values, outputs, ms);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (step.outputs[i] < 0) continue;
    frame.slots[step.outputs[i]] = outputs[i];
    keep(*step.node->outputs[i], rounds_a_shared_value(*step.node) ? input_of(values, 0) : outputs[i]);
  }
  for (const std::vector<Slot>* slots : {&step.inputs, &step.outputs}) {
    for (const Slot slot : *slots) {
      if (slot >= 0 && frame.plan->slots[slot].last_use <= &step - frame.plan->steps.data()) frame.slots.erase(slot);
    }
  }
}

void Tracker::keep(const Wire& wire, const Value& value) {
  const std::optional<Encoding> encoding = Encoding::of(wire, precisions_);
  Replay& replay = *frames_.back().replay;
  // Other steps may still read the value as it was before it was rounded or quantized.
  if (!encoding || (encoding->is_lowered() && replay.has(wire.origin))) return;
  replay.set(wire.origin, encoding->decode(model_.ops(), value));
  kept(wire.origin);
}

void Tracker::leave(std::span<const Value> outputs) {
  leaving(outputs);
  frames_.pop_back();
}

Value Tracker::input_of(const StepValues& values, int index) const {
  const auto computed = frames_.back().slots.find(values.step().inputs[index]);
  return computed != frames_.back().slots.end() ? computed->second : values.input(index);
}

}  // namespace twinrun
