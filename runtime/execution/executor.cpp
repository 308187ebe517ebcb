#include "runtime/execution/executor.h"

#include <set>

#include "runtime/core/forks.h"
#include "runtime/core/log.h"
#include "runtime/core/storage.h"
#include "runtime/core/watch.h"
#include "runtime/execution/device.h"
#include "runtime/execution/late_step.h"
#include "runtime/execution/output_memory.h"
#include "runtime/execution/schedule.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr size_t kCachedSchedules = 64;

/// Keeps a tensor's shape, so that the next run need not allocate it again.
void release(Value& value) {
  if (value.is_tensor()) {
    TensorStorage::release(value.tensor());
  } else {
    value = {};
  }
}

bool fits(const Tensor& supplied, const Value& result) {
  return result.is_tensor() && result.dtype() == supplied.dtype() && result.tensor().shape() == supplied.shape();
}

std::vector<Value> plain_values(const Plan& plan, std::span<const Slot> ports, std::span<const Value> values) {
  std::vector<Value> plain;
  plain.reserve(values.size());
  for (const Value& value : values) plain.push_back(to_plain(value, plan.slots[ports[plain.size()]].placement));
  return plain;
}

}  // namespace

class Executor::Workspace {
 public:
  explicit Workspace(const Executor& executor)
      : executor_(executor), plan_(executor.plan_), memos_(plan_.steps.size()) {}

  void run(std::span<const Value> inputs, std::span<Value> outputs, RunState& state) {
    select_schedule(inputs);
    run_steps(inputs, outputs, state);
    if (!state.clipped) deliver(outputs);
  }

  void release_transients() {
    if (!schedule_) return;
    for (Slot slot : schedule_->transient) release(values_[slot]);
  }

  void unshare(std::span<Value> outputs) {
    for (size_t index : handed_over_) {
      Value& value = outputs[index];
      if (value.is_tensor()) {
        if (TensorStorage::is_shared(value.tensor()) && device_of(value) == nullptr)
          value = output_memory_.copy_of(value.tensor());
        continue;
      }
      // The items of a shared sequence seem to have one owner, until they are put in a sequence of their own.
      if (value.kind() == Value::Kind::sequence && std::ranges::any_of(value.items(), &Value::is_tensor))
        value = Value::sequence(value.items());
      value = with_copies(value, TensorStorage::is_shared);
    }
  }

 private:
  void select_schedule(std::span<const Value> inputs) {
    executor_.lengths_.write_key(inputs, next_key_);
    if (schedule_ && next_key_ == key_) return;

    schedule_.reset();
    auto schedule = executor_.schedules_.get(next_key_, [&] {
      return std::make_shared<const Schedule>(make_schedule(plan_, executor_.lengths_.types_of(inputs)));
    });
    values_ = schedule->initial_values;
    for (const auto& [device, arena] : schedule->arenas) {
      device != nullptr ? place_on_device(*device, arena) : place_on_host(arena);
    }
    key_ = next_key_;
    schedule_ = std::move(schedule);
  }

  void place_on_host(const Schedule::Arena& arena) {
    if (!arena_ || arena.bytes > arena_bytes_) {
      arena_.reset();
      arena_ = allocate_bytes(arena.bytes);
      arena_bytes_ = arena.bytes;
    }
    for (const auto [slot, offset] : arena.slots)
      TensorStorage::point_at(values_[slot].tensor(), arena_.get() + offset);
  }

  void place_on_device(const Device& device, const Schedule::Arena& arena) {
    const std::shared_ptr<void>& memory = output_memory_.on_devices.arena(device, arena.bytes);
    for (const auto [slot, offset] : arena.slots) device.place(values_[slot].tensor(), memory, offset);
  }

  void run_steps(std::span<const Value> inputs, std::span<const Value> outputs, RunState& state) {
    const Watch* const watch = Watch::current();
    // A loop's body may have no steps.
    if (watch != nullptr) watch->check();
    output_memory_.start_run();
    for (size_t i = 0; i < inputs.size(); ++i) values_[plan_.inputs[i]] = inputs[i];
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Slot root = schedule_->output_roots[i];
      if (root >= 0 && outputs[i].is_tensor() && fits(outputs[i].tensor(), values_[plan_.outputs[i]]) &&
          executor_.ports_.can_write(i, outputs[i].tensor())) {
        TensorStorage::share(values_[root].tensor(), outputs[i].tensor());
      }
    }
    const bool overwrites_input = BoundPorts::share_memory(inputs, outputs);
    for (const ScheduledStep& scheduled : schedule_->steps) {
      const Device* const device = scheduled.step->kernel.device;
      // An input is overwritten only once the work is known not to have failed.
      if (overwrites_input && scheduled.step->downloads) wait_for_devices();
      if (device != nullptr && std::ranges::count(busy_devices_, device) == 0) busy_devices_.push_back(device);
      StepOutcome outcome{.may_skip_rows = state.observer == nullptr || state.observer->lets_skip_rows(*scheduled.step),
                          .may_overwrite = executor_.overlaps_.may_overwrite(*scheduled.step, outputs, inputs)};
      const StepValues seen(plan_, *scheduled.step, values_.data(), outcome);
      if (state.observer != nullptr) state.observer->before(seen);
      try {
        yield_to_fork();
        if (watch != nullptr) watch->check();
        run_step(scheduled, state, outcome);
      } catch (...) {
        settle_devices();
        rethrow_at(*scheduled.step->node);
      }
      if (scheduled.step->ends_downloads || (scheduled.step->downloads && state.observer != nullptr))
        wait_for_devices();
      if (state.observer != nullptr) state.observer->after(seen);
      for (Slot slot : scheduled.release) release(values_[slot]);
      if (outcome.clipped && state.stops_at_clipping) {
        state.clipped = true;
        return settle_devices();
      }
    }
    // Work that leads to no download must report its failures to this run all the same.
    wait_for_devices();
  }

  void wait_for_devices() {
    for (; !busy_devices_.empty(); busy_devices_.pop_back()) busy_devices_.back()->wait();
  }

  /// When a run stops early, so that no copy lands in memory that is gone, and no later run inherits an error.
  void settle_devices() const {
    std::set<const Device*> settled{nullptr};
    for (const Step& step : plan_.steps) {
      try {
        if (settled.insert(step.kernel.device).second) step.kernel.device->wait();
      } catch (const Error& error) {
        log_debug("a device has failed too: {}", error.what());
      }
    }
  }

  void run_step(const ScheduledStep& scheduled, RunState& state, StepOutcome& outcome) {
    const Step& step = *scheduled.step;
    if (scheduled.is_late)
      return run_late_step(step, values_, memos_[&step - plan_.steps.data()], output_memory_, state, outcome);
    const Prepared& prepared = scheduled.prepared;
    for (Slot slot : scheduled.allocate) {
      Tensor& output = values_[slot].tensor();
      if (const Device* device = plan_.slots[slot].placement.device) {
        output_memory_.on_devices.allocate(*device, output);
      } else if (output.data() == nullptr && device_of(output) == nullptr) {
        output_memory_.allocate(output);
      }
    }
    const RunContext context(values_.data(), step.inputs.data(), step.outputs.data(),
                             arena_.get() + schedule_->scratch_offset, &outcome);
    if (prepared.shares_input >= 0) TensorStorage::share(context.output(), context.input(prepared.shares_input));
    if (prepared.run) prepared.run(context);
    if (outcome.declined) run_declined_step(step, values_, state, outcome);
  }

  void deliver(std::span<Value> outputs) {
    handed_over_.clear();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value& result = values_[plan_.outputs[i]];
      if (!outputs[i].is_tensor()) {
        outputs[i] = result;
        handed_over_.push_back(i);
        continue;
      }
      Tensor& supplied = outputs[i].tensor();
      if (!fits(supplied, result)) {
        throw UsageError(message("the output '{}' is {}, but the buffer given for it is {}",
                                 plan_.graph->outputs()[i].name, Type::of(result), Type::of(supplied)));
      }
      if (const Device* device = device_of(supplied); device != nullptr && device_of(result) == nullptr) {
        device->transfer(result.tensor(), supplied);
        device->wait();
      } else if (supplied.data() != result.tensor().data()) {
        copy_contents(supplied, result.tensor());
      }
    }
  }

  const Executor& executor_;
  const Plan& plan_;
  Shape key_, next_key_;
  std::shared_ptr<const Schedule> schedule_;
  std::vector<Value> values_;
  std::vector<LateMemo> memos_;
  std::shared_ptr<std::byte> arena_;
  size_t arena_bytes_ = 0;
  OutputMemory output_memory_;
  std::vector<const Device*> busy_devices_;
  /// The outputs of the last run for which the caller gave no buffer.
  std::vector<size_t> handed_over_;
};

Executor::Executor(Plan plan)
    : plan_(std::move(plan)), lengths_(*plan_.graph), overlaps_(plan_), ports_(plan_), schedules_(kCachedSchedules) {}

Executor::~Executor() = default;

void Executor::run(std::span<const Value> inputs, std::span<Value> outputs, RunState& state, bool for_caller) const {
  const std::vector<Value> moved = ports_.reachable(inputs);
  if (!moved.empty()) inputs = moved;
  // An input is overwritten last, so that a run that fails leaves it as it was.
  std::vector<Value> apart = for_caller ? overlaps_.apart_from_inputs(outputs, inputs) : std::vector<Value>();
  run_apart(inputs, apart.empty() ? outputs : apart, state, for_caller);
  for (size_t i = 0; i < apart.size() && !state.clipped; ++i) {
    if (!outputs[i].is_tensor()) {
      outputs[i] = std::move(apart[i]);
    } else if (outputs[i].tensor().data() != apart[i].tensor().data()) {
      copy_contents(outputs[i].tensor(), apart[i].tensor());
    }
  }
}

void Executor::run_apart(std::span<const Value> inputs, std::span<Value> outputs, RunState& state,
                         bool for_caller) const {
  // A workspace whose run throws is dropped, and with it anything half done.
  std::unique_ptr<Workspace> workspace = borrow_workspace();
  if (state.observer != nullptr) state.observer->enter(plan_, plain_values(plan_, plan_.inputs, inputs), state);
  workspace->run(inputs, outputs, state);
  if (state.observer != nullptr && !state.clipped) state.observer->leave(plain_values(plan_, plan_.outputs, outputs));
  workspace->release_transients();
  if (for_caller && !state.clipped) workspace->unshare(outputs);
  give_back(std::move(workspace));
}

void Executor::release_memory() const {
  for (const Step& step : plan_.steps) {
    for (const auto& [graph, executor] : step.subplans) executor->release_memory();
  }
  schedules_.clear();
  const std::scoped_lock lock(mutex_);
  idle_workspaces_.clear();
}

std::unique_ptr<Executor::Workspace> Executor::borrow_workspace() const {
  const std::scoped_lock lock(mutex_);
  if (idle_workspaces_.empty()) return std::make_unique<Workspace>(*this);
  std::unique_ptr<Workspace> workspace = std::move(idle_workspaces_.back());
  idle_workspaces_.pop_back();
  return workspace;
}

void Executor::give_back(std::unique_ptr<Workspace> workspace) const {
  const std::scoped_lock lock(mutex_);
  idle_workspaces_.push_back(std::move(workspace));
}

}  // namespace twinrun
