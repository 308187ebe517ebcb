#include "tools/verify/examiner.h"

#include <fmt/format.h>
#include <algorithm>

#include "api/model_access.h"
#include "api/session_access.h"
#include "runtime/core/elements.h"
#include "runtime/core/threads.h"
#include "runtime/graph/typical_sizes.h"
#include "tools/verify/blame.h"
#include "tools/verify/lowered.h"
#include "tools/verify/output_verdicts.h"
#include "tools/verify/recording.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

void check_names(const Model& model, const VerifyOptions& options) {
  std::vector<std::string> names;
  for (const Port& port : model.outputs()) names.push_back(message("'{}'", port.name));
  for (const auto& [name, tolerance] : options.output_tolerances) {
    if (std::ranges::count(model.outputs(), name, &Port::name) == 0)
      throw UsageError(message("the model has no output '{}'; it gives {}", name, join(names)));
  }
}

/// Lowered kernels are checked against their own weights. Others need theirs only when they are blamed.
CompileHooks hooks_for(CompileHooks hooks, const Precisions& precisions) {
  hooks.keeps_weights = hooks.keeps_weights || precisions.preferred != Arithmetic::f32 || !precisions.layers.empty();
  return hooks;
}

/// The largest error of any element that should be finite, relative to that element and a typical neighbour. It is
/// infinite if the shape differs, or such an element is not finite.
double distance(const Value& expected, const Value& got) {
  const Comparison c = compare(expected, got, {});
  if (!c.mismatch.empty()) return kOpen;
  if (!got.is_tensor() && c.non_finite_failures > 0) return kOpen;
  if (!got.is_tensor() || !is_float(got.dtype())) return c.relative_rms_error;
  const std::vector<double> x = to_doubles(expected.tensor()), y = to_doubles(got.tensor());
  const std::vector<double> sizes = typical_sizes(x, got.tensor().shape());
  double largest = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    if (!std::isfinite(x[i]) || x[i] == y[i]) continue;
    if (!std::isfinite(y[i])) return kOpen;
    largest = std::max(largest, std::abs(x[i] - y[i]) / (std::max(std::abs(x[i]), std::abs(y[i])) + sizes[i]));
  }
  return largest;
}

/// A distance that says nothing against an output. One of few elements may by chance show none of a right run's
/// roundings.
double harmless_distance(const Graph& model, const Value& output) {
  constexpr int64_t kFewElements = 64;
  double rtol = std::max(default_rtol(DType::f32), default_rtol(output.dtype()));
  if (output.is_tensor() && output.tensor().size() > kFewElements) return rtol;
  for (const Node& node : model.nodes()) {
    if (node.output() != nullptr) rtol = std::max(rtol, default_rtol(node.output()->type.dtype));
  }
  return rtol;
}

/// Marks the outputs whose bits are not those of the checked run.
bool repeats(std::span<const Value> second, const CheckedRun& run, std::vector<OutputReport>& outputs) {
  bool is_same = true;
  for (size_t i = 0; i < second.size(); ++i) {
    if (digest_of(second[i]) == run.digests[i]) continue;
    is_same = false;
    outputs[i].verdict = Verdict::unrepeatable;
    outputs[i].evidence = "a second run on the same inputs gives other bits";
  }
  return is_same;
}

void mark_fault(CheckedRun& run, size_t position, const StepCheckOptions& options) {
  FaultSite site{.step = run.steps[position], .found_with = options};
  for (const SourceNode& source : run.notes[position].step->node->sources) site.node_ids.insert(source.id);
  run.fault = std::move(site);
}

struct SkippingSteps final : StepObserver {
  bool lets_skip_rows(const Step& step) const override { return steps.contains(&step); }
  void before(const StepValues& /*values*/) override {}
  void after(const StepValues& /*values*/) override {}

  std::set<const Step*> steps;
};

}  // namespace

Session checkable_session(const Model& model, const SessionOptions& options, CompileHooks hooks) {
  hooks.keeps_weights = true;
  return compile_session(model, options, hooks);
}

std::vector<Value> run_afresh(const Session& session, std::span<const Value> inputs, StepObserver* observer) {
  std::vector<Value> outputs(session.outputs().size());
  run_session(session, inputs, outputs, {.observer = observer, .draws_as_new = true});
  return outputs;
}

Examiner::Examiner(const Model& model, const VerifyOptions& options, const CompileHooks& hooks)
    : model_(model),
      options_(options),
      hooks_(hooks),
      step_options_{hooks.precisions ? *hooks.precisions : precisions_for(model, options.session), options.tolerance},
      session_(compile_session(model, options.session, hooks_for(hooks, step_options_.precisions))),
      reference_(compile_session(model,
                                 {.backend = options.reference,
                                  .threads = options.session.threads,
                                  .seed = options.session.seed,
                                  .backend_options = options.session.backend_options},
                                 {.first_run = hooks.first_run})) {
  check_names(model, options);
}

Examination Examiner::run(std::span<const Value> inputs, bool may_blame, const Progress& progress) const {
  return examine(inputs, std::nullopt, may_blame, progress);
}

Examination Examiner::judge(std::span<const Value> inputs, std::span<const Value> got) const {
  return examine(inputs, got, /*may_blame=*/true, nullptr);
}

Examination Examiner::examine(std::span<const Value> inputs, std::optional<std::span<const Value>> unwatched,
                              bool may_blame, const Progress& progress) const {
  const ThreadScope threads(threads_of(session_));
  const Plan& plan = compiled_graph_of(session_).executor->plan();
  Recording recording(plan, graph_of(model_));
  if (progress) progress("the reference runs", 0);
  Examination result{.expected = run_afresh(reference_, inputs, options_.steps ? &recording : nullptr)};
  reference_.release_memory();
  CheckedRun run = check_steps(model_, session_, inputs, step_options_, [&](double share) {
    if (progress) progress("checking each step", share);
  });
  if (!run.fault && std::ranges::any_of(run.notes, &StepNotes::is_inconclusive))
    look_inside_partitions(inputs, result.expected, run);

  Verification& verification = result.verification;
  const double promised = promised_error(plan, max_error_of(session_));
  verification.outputs = judge_outputs({graph_of(model_), options_, promised, result.expected, run});
  // The second run can have their memory.
  run.outputs.clear();
  const bool is_repeated =
      run.is_cut_short || (unwatched ? repeats(*unwatched, run, verification.outputs)
                                     : repeats(run_afresh(session_, inputs), run, verification.outputs));
  if (!is_repeated && !run.fault) locate_skipping(inputs, run);
  if (!is_repeated && !run.fault) locate_change(inputs, run);
  if (!run.fault) trace_given_tolerance(inputs, verification.outputs, run);

  if (!run.is_cut_short && (options_.steps || (options_.blame && (run.fault || !verification.ok())))) {
    if (!options_.steps) run_afresh(reference_, inputs, &recording);
    recording.add_outputs(result.expected);
    const std::map<const Step*, double> errors = accumulated_errors(session_, inputs, recording);
    for (size_t i = 0; i < run.steps.size(); ++i) {
      if (const auto found = errors.find(run.notes[i].step); found != errors.end())
        run.steps[i].accumulated_error = found->second;
    }
  }
  verification.steps = std::move(run.steps);
  verification.restarted_in_float32 = run.has_restarted;
  if (run.fault) {
    const bool blames = may_blame && options_.blame && run.fault->step.verdict == Verdict::wrong;
    verification.first_wrong =
        blames ? blame(model_, session_, options_.session, inputs, *run.fault) : Fault{run.fault->step};
  }
  result.site = std::move(run.fault);
  return result;
}

/// The checked run has computed every row. This finds the first step that changes an output by skipping some.
void Examiner::locate_skipping(std::span<const Value> inputs, CheckedRun& run) const {
  const auto repeats_up_to = [&](size_t end) {
    SkippingSteps skipping;
    for (size_t i = 0; i < end; ++i) skipping.steps.insert(run.notes[i].step);
    return std::ranges::equal(run_afresh(session_, inputs, &skipping), run.digests, {}, digest_of);
  };
  std::vector<size_t> suspects;
  for (size_t i = 0; i < run.notes.size(); ++i) {
    if (run.notes[i].step != nullptr && run.notes[i].step->kernel.skips_rows) suspects.push_back(i);
  }
  const auto first = std::ranges::partition_point(suspects, [&](size_t i) { return repeats_up_to(i + 1); });
  // A kernel that differs from run to run would not pass these twice in a row.
  if (first == suspects.end() || !repeats_up_to(*first) || !repeats_up_to(*first) || repeats_up_to(*first + 1)) return;
  run.steps[*first].verdict = Verdict::unrepeatable;
  run.steps[*first].local.mismatch =
      "an output has other bits if it skips unused rows, which --disable-rewrite skip-unused-rows turns off";
  mark_fault(run, *first, step_options_);
}

/// Watches a few more runs, for a step that is wrong in one of them or else gives other bits.
void Examiner::locate_change(std::span<const Value> inputs, CheckedRun& run) const {
  constexpr int kRuns = 4;
  for (int attempt = 0; attempt < kRuns && !run.fault; ++attempt) {
    CheckedRun again = check_steps(model_, session_, inputs, step_options_);
    if (again.fault) {
      run = std::move(again);
      return;
    }
    const auto changed = std::ranges::mismatch(run.notes, again.notes, {}, &StepNotes::digest, &StepNotes::digest).in1;
    if (changed == run.notes.end()) continue;
    const auto position = static_cast<size_t>(changed - run.notes.begin());
    run.steps[position].verdict = Verdict::unrepeatable;
    run.steps[position].local.mismatch = "the same inputs have given other bits in another run";
    mark_fault(run, position, step_options_);
  }
}

/// The backend gets the nodes one by one, so that each has a close bound. If all are right, that run also shows how far
/// the model carries a right run's roundings.
void Examiner::look_inside_partitions(std::span<const Value> inputs, std::span<const Value> expected,
                                      CheckedRun& run) const {
  constexpr double kMostRatio = 32;
  const auto position =
      static_cast<size_t>(std::ranges::find_if(run.notes, &StepNotes::is_inconclusive) - run.notes.begin());
  CompileHooks hooks = hooks_;
  hooks.groups_nodes = false;
  // A backend may start a pool of threads for each group.
  SessionOptions options = options_.session;
  options.threads = 1;
  CheckedRun inside;
  try {
    inside = check_steps(model_, checkable_session(model_, options, hooks), inputs, step_options_);
  } catch (const ModelError& error) {
    // That says nothing about the run that is judged.
    run.steps[position].evidence += message("; its nodes cannot be run one by one: {}", error.what());
    return;
  }
  if (inside.fault) {
    run.steps[position].verdict = Verdict::wrong;
    run.steps[position].evidence = "one of its nodes is wrong by itself";
    run.fault = std::move(inside.fault);
    return;
  }
  // A discrete result may tip in one run and not in the other.
  const bool may_tip = std::ranges::count(run.notes, Tipping::none, &StepNotes::tipping) < std::ssize(run.notes);
  StepReport& step = run.steps[position];
  if (step.verdict != Verdict::ok) step.evidence = "its nodes are right one by one";
  for (size_t i = 0; i < expected.size(); ++i) {
    const double together = distance(expected[i], run.outputs[i]),
                 separately = distance(expected[i], inside.outputs[i]);
    const bool has_lost_numbers = together == kOpen && compare(expected[i], run.outputs[i], {}).mismatch.empty();
    if (together <= std::max(kMostRatio * separately, harmless_distance(graph_of(model_), expected[i])) ||
        (may_tip && !has_lost_numbers))
      continue;
    step.verdict = Verdict::wrong;
    step.local.mismatch = fmt::format(
        "its nodes are right one by one, and then leave '{}' {:.1e} from the reference's, against {:.1e} together",
        model_.outputs()[i].name, separately, together);
    return mark_fault(run, position, step_options_);
  }
}

/// What fails only the user's own tolerance is traced with that tolerance.
void Examiner::trace_given_tolerance(std::span<const Value> inputs, const std::vector<OutputReport>& outputs,
                                     CheckedRun& run) const {
  for (const OutputReport& output : outputs) {
    const ToleranceOverride given = given_tolerance(options_, output.name);
    if (output.verdict != Verdict::wrong || !(given.rtol || given.atol)) continue;
    run = check_steps(model_, session_, inputs, {step_options_.precisions, given, /*is_strict=*/true});
    return;
  }
}

}  // namespace twinrun
