#include "runtime/execution/schedule.h"

#include <algorithm>

#include "runtime/core/dtype.h"
#include "runtime/core/log.h"
#include "runtime/core/shape.h"
#include "runtime/core/storage.h"
#include "runtime/execution/arena_planner.h"
#include "runtime/execution/device.h"
#include "runtime/graph/kernel_room.h"
#include "runtime/graph/reference_context.h"

namespace twinrun {
namespace {

/// Values up to this size that follow from the input shapes are computed once, with the schedule.
constexpr int64_t kMostFoldedElements = 1024;
/// The same for a list of positions, which a device would otherwise be sent in each run.
constexpr int64_t kMostFoldedPositions = 1 << 16;

/// Whether folding the node only while its values are small would give a row other bits in a large batch: the reference
/// kernel and the planned one round differently.
bool rounds_by_size(const Node& node) {
  const auto is_open = [](const Wire* wire) { return wire != nullptr && !wire->type.shape(); };
  const auto holds_floats = [](const Wire* wire) { return wire != nullptr && is_float(wire->type.dtype); };
  return std::ranges::any_of(node.outputs, holds_floats) &&
         (std::ranges::any_of(node.inputs, is_open) || std::ranges::any_of(node.outputs, is_open));
}

class Scheduler {
 public:
  explicit Scheduler(const Plan& plan) : plan_(plan), types_(plan.slots.size()), states_(plan.slots.size()) {}

  void add_steps(std::span<const Type> inputs) {
    for (size_t slot = 0; slot < plan_.slots.size(); ++slot) {
      if (plan_.slots[slot].wire->producer == nullptr) types_[slot] = plan_.slots[slot].wire->type;
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      types_[plan_.inputs[i]] = inputs[i].without_value();
      schedule_.transient.push_back(plan_.inputs[i]);
    }
    for (const Step& step : plan_.steps) {
      add(step);
      ++position_;
    }
  }

  Schedule finish() {
    place_values();
    upload_known_values();
    return std::move(schedule_);
  }

  const std::map<const Step*, std::string_view>& refusals() const { return refusals_; }

 private:
  /// Memory that a prepared step writes. Views and in-place steps join the block of their input.
  struct Block {
    Slot root;
    Lifetime lifetime;
    size_t scheduled_step;
    bool is_pinned = false;  // A late step has read it, and may still refer to it.
  };
  struct SlotState {
    int block = -1;
    bool is_computed = false;  // By a scheduled step.
  };

  void add(const Step& step) {
    std::vector<const Type*> inputs;
    inputs.reserve(step.inputs.size());
    for (Slot slot : step.inputs) inputs.push_back(slot >= 0 ? &types_[slot] : nullptr);
    PrepareContext context(*step.node, inputs);
    context.infer();
    if (fold(step, context)) return;
    if (step.uploads && inputs[0]->constant() != nullptr) {
      types_[step.outputs[0]] = inputs[0]->without_value();
      return known_uploads_.push_back(&step);
    }

    ScheduledStep scheduled{.step = &step};
    const auto is_concrete = [](const Type* type) { return type == nullptr || type->shape(); };
    if (step.kernel.prepare && (step.kernel.takes_open_lengths || std::ranges::all_of(inputs, is_concrete))) {
      for (Slot slot : step.inputs) context.overwritable.push_back(is_overwritable(slot, step));
      if (std::optional<Prepared> prepared = prepare_step(step, context)) {
        if (prepared->is_reference() && !step.kernel.compute) refusals_[&step] = prepared->refusal;
        scheduled.prepared = std::move(*prepared);
      }
    }
    scheduled.is_late = scheduled.prepared.is_reference();
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      const Slot slot = step.outputs[i];
      if (slot < 0) continue;
      types_[slot] = context.output_type(static_cast<int>(i)).without_value();
      states_[slot].is_computed = true;
      const int shared = i == 0 ? scheduled.prepared.shares_input : -1;
      if (scheduled.is_late || step.kernel.appends) continue;
      if (const Device* device = device_at(slot); device == nullptr || device->has_parts()) {
        join_block(slot, shared >= 0 ? step.inputs[shared] : -1);
      } else if (shared < 0) {
        scheduled.allocate.push_back(slot);
      }
    }
    for (Slot slot : step.inputs) {
      if (scheduled.is_late && slot >= 0 && states_[slot].block >= 0) blocks_[states_[slot].block].is_pinned = true;
    }
    scratch_bytes_ = std::max(scratch_bytes_, scheduled.prepared.scratch_bytes);
    schedule_.steps.push_back(std::move(scheduled));
  }

  bool fold(const Step& step, const PrepareContext& context) {
    if (step.kernel.output_placement() != Placement{} || !is_pure(*step.node)) return false;
    const int64_t most = step.kernel.name == kShapesKernel ? kMostFoldedPositions : kMostFoldedElements;
    bool outputs_known = true, outputs_small = true, inputs_known = true;
    for (int i = 0; i < context.output_count(); ++i) {
      if (!context.has_output(i)) continue;
      const std::optional<Shape> shape = context.output_type(i).shape();
      outputs_known = outputs_known && context.output_type(i).constant() != nullptr;
      outputs_small = outputs_small && shape && element_count(*shape) <= most;
    }
    std::vector<const Value*> inputs;
    for (Slot slot : step.inputs) {
      const Tensor* known = slot >= 0 ? types_[slot].constant() : nullptr;
      inputs_known = inputs_known && (slot < 0 || (known != nullptr && known->size() <= most));
      inputs.push_back(slot >= 0 ? &types_[slot].value : nullptr);
    }
    const bool evaluates = inputs_known && outputs_small && !(plan_.is_reproducible && rounds_by_size(*step.node));
    if (!evaluates && !outputs_known) return false;
    const std::vector<Value> results = evaluates ? evaluate(*step.node, inputs) : std::vector<Value>{};
    for (int i = 0; i < context.output_count(); ++i) {
      if (context.has_output(i)) types_[step.outputs[i]] = evaluates ? Type::of(results[i]) : context.output_type(i);
    }
    return true;
  }

  const Device* device_at(Slot slot) const { return plan_.slots[slot].placement.device; }

  bool is_overwritable(Slot slot, const Step& step) const {
    const int block = slot >= 0 ? states_[slot].block : -1;
    if (block < 0 || blocks_[block].is_pinned || blocks_[block].lifetime.last_step != position_) return false;
    return std::ranges::count_if(step.inputs,
                                 [&](Slot other) { return other >= 0 && states_[other].block == block; }) == 1;
  }

  /// Gives `slot` the block of `shared`, or a new one if that is negative.
  void join_block(Slot slot, Slot shared) {
    int& block = states_[slot].block;
    if (shared >= 0) {
      block = states_[shared].block;
    } else {
      block = static_cast<int>(blocks_.size());
      // A card reads memory in lines of up to this many bytes.
      const size_t line = device_at(slot) != nullptr ? 256 : 1;
      const size_t bytes = (storage_bytes(types_[slot].dtype, *types_[slot].shape()) + line - 1) / line * line;
      blocks_.push_back({slot, {bytes, position_, position_}, schedule_.steps.size()});
    }
    if (block < 0) return;
    int& last_step = blocks_[block].lifetime.last_step;
    last_step = std::max(last_step, plan_.slots[slot].last_use);
  }

  bool leaves_the_run(const Block& block) const { return block.lifetime.last_step == position_; }

  /// Returns each block's place in the arena of its device.
  std::vector<size_t> plan_arenas() {
    std::vector<size_t> offsets(blocks_.size());
    schedule_.arenas[nullptr];
    for (const Block& block : blocks_) schedule_.arenas[device_at(block.root)];
    for (auto& [device, arena] : schedule_.arenas) {
      std::vector<Lifetime> lifetimes;
      lifetimes.reserve(blocks_.size());
      for (const Block& block : blocks_)
        lifetimes.push_back(leaves_the_run(block) || device_at(block.root) != device ? Lifetime{} : block.lifetime);
      const ArenaLayout layout = plan_arena(lifetimes);
      arena.bytes = layout.bytes;
      for (size_t i = 0; i < blocks_.size(); ++i) {
        if (device_at(blocks_[i].root) == device) offsets[i] = layout.offsets[i];
      }
    }
    schedule_.scratch_offset = schedule_.arenas[nullptr].bytes;
    schedule_.arenas[nullptr].bytes += scratch_bytes_;
    return offsets;
  }

  void place_values() {
    const std::vector<size_t> offsets = plan_arenas();
    for (const Block& block : blocks_) {
      if (leaves_the_run(block)) schedule_.steps[block.scheduled_step].allocate.push_back(block.root);
    }
    for (Slot slot = 0; slot < std::ssize(types_); ++slot) {
      const std::optional<Shape> shape = types_[slot].shape();
      const bool needs_shell = shape && types_[slot].constant() == nullptr;
      schedule_.initial_values.push_back(needs_shell ? Tensor::borrow(types_[slot].dtype, *shape, nullptr)
                                                     : types_[slot].value);
      const int block = states_[slot].block;
      if (block >= 0 && !leaves_the_run(blocks_[block])) {
        schedule_.arenas[device_at(slot)].slots.push_back({slot, offsets[block]});
      } else if (states_[slot].is_computed) {
        schedule_.transient.push_back(slot);
      }
    }
    for (Slot slot : plan_.outputs) {
      schedule_.output_roots.push_back(states_[slot].block >= 0 ? blocks_[states_[slot].block].root : -1);
    }
    for (ScheduledStep& scheduled : schedule_.steps) list_released_slots(scheduled);
  }

  void upload_known_values() {
    for (const Step* step : known_uploads_)
      schedule_.initial_values[step->outputs[0]] = step->kernel.device->uploaded(*types_[step->inputs[0]].constant());
    // Other threads will read them, and only one thread's work is in order.
    for (const Step* step : known_uploads_) step->kernel.device->wait();
  }

  void list_released_slots(ScheduledStep& scheduled) const {
    const auto position = static_cast<int>(scheduled.step - plan_.steps.data());
    for (const auto* slots : {&scheduled.step->inputs, &scheduled.step->outputs}) {
      for (Slot slot : *slots) {
        if (slot >= 0 && states_[slot].is_computed && states_[slot].block < 0 &&
            plan_.slots[slot].last_use == position) {
          scheduled.release.push_back(slot);
        }
      }
    }
  }

  const Plan& plan_;
  std::vector<Type> types_;
  std::vector<SlotState> states_;
  std::vector<Block> blocks_;
  std::vector<const Step*> known_uploads_;
  size_t scratch_bytes_ = 0;
  int position_ = 0;
  Schedule schedule_;
  std::map<const Step*, std::string_view> refusals_;
};

}  // namespace

std::optional<Prepared> prepare_step(const Step& step, const PrepareContext& context) {
  // The arena holds no strings, so of those a prepared step can only make a view.
  Prepared no_strings{.refusal = "takes no strings"};
  bool has_elements = false, has_strings = false;
  for (int i = 0; i < context.output_count(); ++i) {
    if (!context.has_output(i)) continue;
    const std::optional<Shape> shape = context.output_type(i).shape();
    if (!shape && !step.kernel.appends) return std::nullopt;
    has_strings = has_strings || context.output_type(i).dtype == DType::string;
    has_elements = has_elements || !shape || element_count(*shape) > 0;
  }
  if (!has_elements) return has_strings ? no_strings : Prepared{.run = [](const RunContext&) {}};
  try {
    if (step.kernel.output_space == MemorySpace::host) require_room_for_kernel(context);
    Prepared prepared = step.kernel.prepare(context);
    if (has_strings && prepared.run) return no_strings;
    return prepared;
  } catch (const NotYetKnown&) {
    return std::nullopt;
  } catch (...) {
    rethrow_at(*step.node);
  }
}

Schedule make_schedule(const Plan& plan, std::span<const Type> inputs) {
  Scheduler scheduler(plan);
  scheduler.add_steps(inputs);
  Schedule schedule = scheduler.finish();
  log_debug("scheduled {} steps, of which {} are late", schedule.steps.size(),
            std::ranges::count(schedule.steps, true, &ScheduledStep::is_late));
  return schedule;
}

std::map<const Step*, std::string_view> refusing_steps(const Plan& plan, std::span<const Type> inputs) {
  Scheduler scheduler(plan);
  scheduler.add_steps(inputs);
  return scheduler.refusals();
}

void require_fallback(const Step& step, std::string_view refusal) {
  if (!step.may_fall_back)
    NodeView(*step.node)
        .fail("it needs the interpreter, and fallback is off ({}: {} {})", step.backend, step.kernel.name, refusal);
}

}  // namespace twinrun
