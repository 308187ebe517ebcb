#include "tools/verify/step_check.h"

#include <algorithm>
#include <array>
#include <map>

#include "api/internals.h"
#include "runtime/graph/op_registry.h"
#include "tools/verify/evidence.h"
#include "tools/verify/lowered.h"
#include "tools/verify/tracker.h"

namespace twinrun {
namespace {

/// What was found for one value, or the worst of several.
struct Check {
  Finding finding{Verdict::ok};
  Comparison comparison;
  /// The nodes that were replayed, for a value that is wrong.
  std::vector<const Node*> replayed;

  bool is_wrong() const { return finding.verdict == Verdict::wrong; }

  void keep_worse(Check other) {
    const auto rank = [](const Check& o) {
      return std::tuple(o.finding.verdict, o.comparison.relative_rms_error, o.comparison.elements);
    };
    if (rank(other) > rank(*this)) *this = std::move(other);
  }
};

/// Its work is done by the steps of its subgraphs, which are checked themselves.
bool only_steers(const Step& step) { return !step.subplans.empty() && !step.kernel.prepare && !step.kernel.compute; }

class StepChecker final : public Tracker {
 public:
  StepChecker(const Graph& model, const StepCheckOptions& options, Recording* reference)
      : Tracker(model), options_(options), reference_(reference) {}

  CheckedSteps take_result() { return std::move(result_); }

 private:
  Replay& replay() const { return *frames().back().replay; }

  bool is_wanted(const Step& step) const {
    const auto is_listed = [&](const SourceNode& source) { return options_.only.contains(source.id); };
    return options_.only.empty() || std::ranges::any_of(step.node->sources, is_listed);
  }

  Tolerance tolerance_for(double rtol) const {
    const ToleranceOverride& given = options_.tolerance;
    if (options_.is_strict) return {given.rtol.value_or(rtol), given.atol, true};
    return {std::max(rtol, given.rtol.value_or(0)), {}, true};
  }

  /// A step is no more exact than the coarsest type that its nodes round data to.
  Tolerance tolerance_for(const Cone& cone, DType result) const {
    double rtol = default_rtol(result);
    for (const Node* node : cone.nodes) {
      if (cone.varies(*node) && node->output() != nullptr)
        rtol = std::max(rtol, default_rtol(node->output()->type.dtype));
    }
    return tolerance_for(rtol);
  }

  Tolerance allowing(Tolerance tolerance, const Allowance& allowance) const {
    if (!options_.is_strict) tolerance.rms = allowance.rms;
    return tolerance;
  }

  Check check(Replay& from, const std::vector<const Wire*>& targets, std::span<const Value> got,
              const Allowance& allowance = {}) const {
    Check worst;
    const std::vector<Value> quick = from.values_of(targets);
    for (size_t i = 0; i < targets.size(); ++i) {
      Check outcome{.comparison =
                        compare(quick[i], got[i], allowing(tolerance_for(default_rtol(got[i].dtype())), allowance))};
      worst.keep_worse(outcome.comparison.ok() ? std::move(outcome) : look_closer(from, targets[i], got[i], allowance));
    }
    return worst;
  }

  /// Replays afresh, since a remembered value may be older than the run's own.
  Check look_closer(const Replay& from, const Wire* target, const Value& got, const Allowance& allowance) const {
    const Cone cone = from.cone_of({target});
    const Value expected = from.evaluate(cone)[0];
    Check outcome{.comparison = compare(expected, got, allowing(tolerance_for(cone, got.dtype()), allowance))};
    if (outcome.comparison.ok()) return outcome;
    outcome.finding =
        explain(from, std::array{Difference{target, expected, got, outcome.comparison}}, allowance.last_bits)[0];
    if (options_.is_strict && outcome.finding.verdict == Verdict::ill_conditioned) outcome.finding = {};
    std::ranges::copy_if(cone.nodes, std::back_inserter(outcome.replayed),
                         [&](const Node* node) { return cone.varies(*node) || !cone.varying.contains(target); });
    return outcome;
  }

  /// Against the model's nodes, for the outputs that the model has.
  Check check_meaning(const Step& step, std::span<const Value> outputs) const {
    std::vector<const Wire*> origins;
    std::vector<Value> got;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (step.outputs[i] < 0 || step.node->outputs[i]->origin == nullptr) continue;
      origins.push_back(step.node->outputs[i]->origin);
      got.push_back(outputs[i]);
    }
    return check(replay(), origins, got, allowance_of_step(*step.node));
  }

  /// Against the reference kernel of the step's own node, as rewrites have left it.
  Check check_kernel(const StepValues& values, std::span<const Value> outputs) const {
    const Step& step = values.step();
    Replay own;
    own.draw_as(replay().draws());
    for (int i = 0; i < std::ssize(step.inputs); ++i) {
      if (step.inputs[i] >= 0 && !step.node->inputs[i]->is_constant())
        own.set(step.node->inputs[i], input_of(values, i));
    }
    std::vector<const Wire*> wires;
    std::vector<Value> got;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (step.outputs[i] < 0) continue;
      wires.push_back(step.node->outputs[i]);
      got.push_back(outputs[i]);
    }
    return check(own, wires, got);
  }

  /// A rewrite upstream can hand an If or a Loop the wrong value without any step in between.
  void starting(const StepValues& values) override {
    const Step& step = values.step();
    if (!is_wanted(step) || !only_steers(step)) return;
    const auto named = std::ranges::find_if(
        step.node->outputs, [](const Wire* wire) { return wire != nullptr && wire->origin != nullptr; });
    Check outcome;
    if (named != step.node->outputs.end()) {
      const std::vector<Wire*>& sources = (*named)->origin->producer->inputs;
      for (int i = 0; i < std::ssize(step.inputs) && sources.size() == step.inputs.size(); ++i) {
        if (sources[i] != nullptr) outcome.keep_worse(check(replay(), {sources[i]}, std::array{input_of(values, i)}));
      }
    }
    note(values, std::move(outcome), {}, /*is_in_kernel=*/false);
  }

  void finished(const StepValues& values, std::span<const Value> outputs, double ms) override {
    const Step& step = values.step();
    if (!is_wanted(step)) return;
    if (!only_steers(step)) {
      const auto is_made_up = [](const Wire* wire) { return wire != nullptr && wire->origin == nullptr; };
      Check outcome = is_reorder(step) ? Check{} : check_meaning(step, outputs);
      bool is_in_kernel = false;
      // A kernel in a lower precision gets no allowance against its own node, which rounds as it does.
      if (outcome.is_wrong() || is_reorder(step) || step.node->arithmetic != Arithmetic::f32 ||
          std::ranges::any_of(step.node->outputs, is_made_up)) {
        Check own = check_kernel(values, outputs);
        is_in_kernel = own.is_wrong();
        if (!outcome.is_wrong()) outcome.keep_worse(std::move(own));
      }
      note(values, std::move(outcome), outputs, is_in_kernel);
      report_of(step).ms += ms;
    }
    if (reference_ != nullptr && !is_reorder(step)) accumulate(step, outputs);
  }

  /// The same holds for a graph's outputs.
  void leaving(std::span<const Value> outputs) override {
    const std::vector<GraphOutput>& ports = frames().back().source->outputs();
    for (size_t i = 0; i < outputs.size() && !result_.fault; ++i) {
      Check outcome = check(replay(), {ports[i].wire}, outputs.subspan(i, 1));
      if (!outcome.is_wrong()) continue;
      StepReport report{.op = "output",
                        .kernel = "none",
                        .depth = depth(),
                        .result = to_text(Type::of(outputs[i])),
                        .verdict = Verdict::wrong,
                        .local = outcome.comparison,
                        .runs = 1};
      if (outcome.replayed.empty() && ports[i].wire->producer != nullptr)
        outcome.replayed.push_back(ports[i].wire->producer);
      for (const Node* node : outcome.replayed) report.nodes.push_back(node->sources.front().name);
      result_.steps.push_back(report);
      found_fault(std::move(report), outcome.replayed);
    }
  }

  int depth() const { return static_cast<int>(frames().size()) - 1; }

  StepReport& report_of(const Step& step) {
    const auto [entry, is_new] = positions_.try_emplace(&step, result_.steps.size());
    if (is_new) {
      StepReport report{
          .op = std::string(step.node->op()), .backend = step.backend, .kernel = step.kernel.name, .depth = depth()};
      for (const SourceNode& source : step.node->sources) report.nodes.push_back(source.name);
      result_.steps.push_back(std::move(report));
    }
    return result_.steps[entry->second];
  }

  void note(const StepValues& values, Check outcome, std::span<const Value> outputs, bool is_in_kernel) {
    const Step& step = values.step();
    StepReport& report = report_of(step);
    const bool is_worse = std::pair(outcome.finding.verdict, outcome.comparison.relative_rms_error) >
                          std::pair(report.verdict, report.local.relative_rms_error);
    if (report.runs++ > 0 && !is_worse) return;
    report.verdict = outcome.finding.verdict;
    report.evidence = outcome.finding.evidence;
    report.local = outcome.comparison;
    report.inputs.clear();
    for (int i = 0; i < std::ssize(step.inputs); ++i) {
      if (step.inputs[i] >= 0) report.inputs.push_back(to_text(Type::of(values.raw_input(i))));
    }
    const auto first =
        std::ranges::find_if(outputs, [](const Value& value) { return value.kind() != Value::Kind::none; });
    if (first != outputs.end()) report.result = to_text(Type::of(*first));
    if (!outcome.is_wrong() || result_.fault) return;

    outcome.replayed.push_back(step.node);
    FaultSite& site = found_fault(report, outcome.replayed);
    site.is_in_kernel = is_in_kernel;
    site.rewrites = step.node->rewrites;
    if (step.node->def->domain != kTwinrunDomain) site.ops.emplace_back(step.node->op());
    for (const SourceNode& source : step.node->sources) {
      if (step.node->op().ends_with(source.op) || source.op == "Gemm") site.ops.push_back(source.op);
    }
    if (site.ops.empty()) site.ops.emplace_back(step.node->op());
  }

  FaultSite& found_fault(StepReport report, const std::vector<const Node*>& nodes) {
    result_.fault = {.step = std::move(report),
                     .graph = frames().back().source,
                     .replay = frames().back().replay,
                     .found_with = options_};
    for (const Node* node : nodes) {
      for (const SourceNode& source : node->sources) result_.fault->node_ids.insert(source.id);
    }
    return *result_.fault;
  }

  void accumulate(const Step& step, std::span<const Value> outputs) {
    StepReport& report = report_of(step);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::optional<Value> expected =
          step.outputs[i] >= 0 ? reference_->take(step.node->outputs[i]->origin) : std::nullopt;
      if (!expected) continue;
      const Comparison comparison =
          compare(*expected, outputs[i], {std::max(report.local.rtol, default_rtol(expected->dtype())), {}, true});
      report.accumulated_error = std::max(report.accumulated_error.value_or(0), comparison.relative_rms_error);
      if (comparison.ok() || !diverged_.insert(&step).second) continue;
      const Verdict sensitivity = report.verdict == Verdict::ok ? sensitivity_of(*step.node) : report.verdict;
      result_.divergences.push_back({positions_[&step], frames().front().running->node->sources, sensitivity});
    }
  }

  const StepCheckOptions& options_;
  Recording* reference_;
  CheckedSteps result_;
  std::map<const Step*, size_t> positions_;
  std::set<const Step*> diverged_;
};

}  // namespace

CheckedSteps check_steps(const Model& model, const Session& session, std::span<const Value> inputs,
                         const StepCheckOptions& options, Recording* reference) {
  StepChecker checker(Internals::graph(model), options, reference);
  std::vector<Value> outputs(model.outputs().size());
  Internals::run(session, inputs, outputs, &checker, /*draws_as_new=*/true);
  return checker.take_result();
}

}  // namespace twinrun
