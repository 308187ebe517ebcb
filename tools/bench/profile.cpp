#include "tools/bench/profile.h"

#include <map>

#include "api/session_access.h"
#include "runtime/core/parallel_clock.h"
#include "runtime/core/stopwatch.h"
#include "runtime/execution/step_clock.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {
namespace {

double flops_of(const StepValues& values) {
  const Step& step = values.step();
  if (!step.node->def->flops) return 0;
  std::vector<Type> types(step.inputs.size());
  std::vector<const Type*> inputs(types.size());
  for (int i = 0; i < std::ssize(types); ++i) {
    if (step.inputs[i] >= 0) inputs[i] = &(types[i] = Type::of(values.raw_input(i)));
    if (types[i].constant() != nullptr && types[i].constant()->data() == nullptr) types[i].value = {};
  }
  ShapeContext context(*step.node, inputs);
  context.infer();
  return step.node->def->flops(context);
}

class Profiler final : public TimingObserver {
 public:
  void before(const StepValues& values) override { open_.push_back({clock_.ms(), 0, StepClock(values.step())}); }

  void after(const StepValues& values) override {
    const Open closed = open_.back();
    const double ms = closed.clock.stop();
    open_.pop_back();
    const Step& step = values.step();
    const auto [entry, is_new] = positions_.try_emplace({&step, values.kernel_name()}, steps.size());
    if (is_new) {
      steps.push_back({StepInfo(step, values.backend_name(), values.kernel_name()),
                       step.outputs[0] >= 0 ? to_text(Type::of(values.raw_output(0))) : ""});
    }
    uses_device = uses_device || step.kernel.device != nullptr;
    steps[entry->second].ms += ms - closed.nested;
    events.push_back({entry->second, closed.start, ms});
    if (counts_flops) steps[entry->second].flops += flops_of(values);
    if (!open_.empty()) open_.back().nested += clock_.ms() - closed.start;
  }

  std::vector<StepProfile> steps;
  std::vector<StepEvent> events;
  bool counts_flops = true, uses_device = false;

 private:
  struct Open {
    double start, nested;
    StepClock clock;
  };
  Stopwatch clock_;
  std::vector<Open> open_;
  /// A step of a loop may run on more than one kernel.
  std::map<std::pair<const Step*, std::string_view>, size_t> positions_;
};

}  // namespace

Profile profile(const Session& session, std::span<const Value> inputs, size_t runs) {
  const auto run = [&](StepObserver* observer) {
    std::vector<Value> outputs(session.outputs().size());
    run_session(session, inputs, outputs, {.observer = observer});
  };
  return profile(run, runs);
}

Profile profile(const std::function<void(StepObserver*)>& run, size_t runs) {
  Profiler profiler;
  ParallelClock parallel;  // NOLINT(misc-const-correctness): parallel work adds to it.
  for (size_t done = 0; done < runs; ++done, profiler.counts_flops = false) {
    profiler.events.clear();
    run(&profiler);
  }
  for (StepProfile& step : profiler.steps) step.ms /= static_cast<double>(runs);
  Profile result{std::move(profiler.steps), std::move(profiler.events)};
  if (parallel.ms > 0) result.serial_share = std::max(0.0, 1 - parallel.ms / static_cast<double>(runs) / result.ms());
  result.uses_device = profiler.uses_device;
  return result;
}

Traffic traffic_of(const std::function<void()>& run) {
  Traffic::of_this_thread() = {};
  run();
  return Traffic::of_this_thread();
}

double Profile::ms() const {
  double total = 0;
  for (const StepProfile& step : steps) total += step.ms;
  return total;
}

double Profile::flops() const {
  double total = 0;
  for (const StepProfile& step : steps) total += step.flops;
  return total;
}

std::vector<OperatorProfile> Profile::by_operator() const {
  std::vector<OperatorProfile> sums;
  for (const StepProfile& p : steps) {
    auto sum = std::ranges::find_if(
        sums, [&](const OperatorProfile& s) { return s.op == p.step.op && s.kernel == p.step.kernel; });
    if (sum == sums.end()) sum = sums.insert(sum, {p.step.op, p.step.kernel});
    ++sum->steps;
    sum->ms += p.ms;
    sum->flops += p.flops;
  }
  std::ranges::stable_sort(sums, std::greater{}, &OperatorProfile::ms);
  return sums;
}

}  // namespace twinrun
