#include "tools/verify/examiner.h"

#include <algorithm>
#include <unordered_map>

#include "api/internals.h"
#include "runtime/core/threads.h"
#include "runtime/graph/op_registry.h"
#include "tools/verify/blame.h"
#include "tools/verify/evidence.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// For each output, the tolerance of the coarsest type that data is rounded to on the way there.
/// A float16 network is no more exact for ending in a Cast to float32.
std::vector<double> inherited_rtols(const Graph& graph) {
  std::unordered_map<const Wire*, double> rtols;  // Only for wires that depend on an input.
  for (const Wire* input : graph.inputs()) rtols[input] = 0;
  for (const Node& node : graph.nodes()) {
    std::optional<double> inherited;
    for (const Wire* input : node.inputs) {
      if (rtols.contains(input) && !node.def->reads_only_shapes)
        inherited = std::max(inherited.value_or(0), rtols[input]);
    }
    for (const Wire* output : node.outputs) {
      if (output == nullptr || !inherited) continue;
      const DType dtype = output->type.dtype;
      rtols[output] = kIndices.contains(dtype) ? 0 : std::max(*inherited, node.def->is_view ? 0 : default_rtol(dtype));
    }
  }
  std::vector<double> result;
  for (const GraphOutput& output : graph.outputs()) result.push_back(rtols[output.wire]);
  return result;
}

void check_names(const Model& model, const VerifyOptions& options) {
  std::vector<std::string> names;
  for (const Port& port : model.outputs()) names.push_back(message("'{}'", port.name));
  for (const auto& [name, tolerance] : options.output_tolerances) {
    if (std::ranges::count(model.outputs(), name, &Port::name) == 0)
      throw UsageError(message("the model has no output '{}'; it gives {}", name, join(names)));
  }
}

bool is_wrong(const OutputReport& output) { return output.verdict == Verdict::wrong; }
bool is_given(const ToleranceOverride& tolerance) { return tolerance.rtol || tolerance.atol; }

/// The largest local error of a float32 step, in last bits. Winograd's is a few; much more would not be rounding.
double measured_last_bits(const std::vector<StepReport>& steps) {
  constexpr double kMost = 16;
  double worst = 0;
  for (const StepReport& step : steps) {
    if (step.local.rtol == default_rtol(DType::f32)) worst = std::max(worst, step.local.relative_rms_error);
  }
  return std::clamp(worst / std::numeric_limits<float>::epsilon(), 1.0, kMost);
}

/// The earliest divergence among the nodes of the cone, or null.
const Divergence* first_divergence(const Cone& cone, const std::vector<Divergence>& divergences) {
  std::set<int> ids;
  for (const Node* node : cone.nodes) ids.insert(node->sources.front().id);
  const auto found = std::ranges::find_if(divergences, [&](const Divergence& divergence) {
    return std::ranges::any_of(divergence.sources, [&](const SourceNode& source) { return ids.contains(source.id); });
  });
  return found != divergences.end() ? &*found : nullptr;
}

}  // namespace

Session checkable_session(const Model& model, const SessionOptions& options, CompileHooks hooks) {
  hooks.keeps_weights = true;
  return Internals::session(model, options, hooks);
}

std::vector<Value> run_afresh(const Session& session, std::span<const Value> inputs, StepObserver* observer) {
  std::vector<Value> outputs(session.outputs().size());
  Internals::run(session, inputs, outputs, observer, /*draws_as_new=*/true);
  return outputs;
}

Examiner::Examiner(const Model& model, const VerifyOptions& options, const CompileHooks& hooks)
    : model_(model),
      options_(options),
      session_(checkable_session(model, options.session, hooks)),
      reference_(model, {.backend = options.reference,
                         .threads = options.session.threads,
                         .seed = options.session.seed,
                         .backend_options = options.session.backend_options}),
      inherited_rtols_(inherited_rtols(Internals::graph(model))),
      allowance_(allowance_of_outputs(Internals::compiled(session_).executor->plan(), Internals::max_error(session_))) {
  check_names(model, options);
}

Examination Examiner::run(std::span<const Value> inputs, bool may_blame) const {
  return with_blame(examine(inputs, run_afresh(session_, inputs), /*has_run=*/true), inputs, may_blame);
}

Examination Examiner::judge(std::span<const Value> inputs, std::span<const Value> got) const {
  return with_blame(examine(inputs, {got.begin(), got.end()}, /*has_run=*/false), inputs, /*may_blame=*/true);
}

Examination Examiner::with_blame(Examination examination, std::span<const Value> inputs, bool may_blame) const {
  if (const std::optional<FaultSite>& site = examination.site) {
    examination.verification.first_wrong =
        may_blame && options_.blame ? blame(model_, session_, options_.session, inputs, *site) : Fault{site->step};
  }
  return examination;
}

ToleranceOverride Examiner::given_tolerance(size_t output) const {
  const auto own = options_.output_tolerances.find(model_.outputs()[output].name);
  if (own == options_.output_tolerances.end()) return options_.tolerance;
  return {own->second.rtol ? own->second.rtol : options_.tolerance.rtol,
          own->second.atol ? own->second.atol : options_.tolerance.atol};
}

Examination Examiner::examine(std::span<const Value> inputs, std::vector<Value> got, bool has_run) const {
  const ThreadScope threads(Internals::threads(session_));
  Recording recording(Internals::compiled(session_).executor->plan(), Internals::graph(model_));
  Examination result{.expected = run_afresh(reference_, inputs, options_.steps ? &recording : nullptr)};
  std::vector<OutputReport>& outputs = result.verification.outputs;
  for (size_t i = 0; i < got.size(); ++i) {
    const ToleranceOverride given = given_tolerance(i);
    const double rtol = given.rtol.value_or(std::max(inherited_rtols_[i], default_rtol(result.expected[i].dtype())));
    const Comparison comparison = compare(
        result.expected[i], got[i], {.rtol = rtol, .atol = given.atol, .rms = is_given(given) ? 0 : allowance_.rms});
    outputs.push_back({.name = model_.outputs()[i].name,
                       .verdict = comparison.ok() ? Verdict::ok : Verdict::wrong,
                       .comparison = comparison});
    // The run whose steps are checked then writes into the same memory.
    if (comparison.ok()) got[i] = {};
  }
  if (!options_.steps) {
    if (std::ranges::none_of(outputs, is_wrong)) return result;
    run_afresh(reference_, inputs, &recording);
  }

  recording.add_outputs(result.expected);
  if (!has_run) run_afresh(session_, inputs);
  CheckedSteps checked = check_steps(model_, session_, inputs, {options_.tolerance}, &recording);
  if (!checked.fault && options_.reference == "interpreter") explain_outputs(inputs, got, checked, result);
  // What fails only the user's own tolerance is traced with that tolerance.
  const auto failing = std::ranges::find_if(outputs, is_wrong);
  const ToleranceOverride given =
      failing != outputs.end() ? given_tolerance(failing - outputs.begin()) : ToleranceOverride{};
  if (!checked.fault && is_given(given)) {
    CheckedSteps strict = check_steps(model_, session_, inputs, {given, /*is_strict=*/true});
    for (size_t i = 0; i < std::min(strict.steps.size(), checked.steps.size()); ++i)
      strict.steps[i].accumulated_error = checked.steps[i].accumulated_error;
    checked = std::move(strict);
  }

  result.verification.steps = std::move(checked.steps);
  result.site = std::move(checked.fault);
  return result;
}

/// With every step right, an output can differ only by rounding that something on the way has magnified.
void Examiner::explain_outputs(std::span<const Value> inputs, std::span<const Value> got, const CheckedSteps& checked,
                               Examination& result) const {
  const Graph& graph = Internals::graph(model_);
  Replay whole(graph, inputs);
  whole.draw_as({.seed = options_.session.seed});
  std::vector<Difference> differences;
  std::vector<std::pair<OutputReport*, const Divergence*>> unexplained;
  for (size_t i = 0; i < got.size(); ++i) {
    OutputReport& output = result.verification.outputs[i];
    if (!is_wrong(output)) continue;
    const Wire* wire = graph.outputs()[i].wire;
    const Divergence* start = first_divergence(whole.cone_of({wire}), checked.divergences);
    const std::string place = start != nullptr
                                  ? message("; it leaves the tolerance at {} ({})",
                                            join(checked.steps[start->step].nodes), checked.steps[start->step].op)
                                  : "";
    output.evidence = "every step is right for its own inputs" + place;
    if (allowance_.rms > 0 && Internals::max_error(session_) > 0 && is_float(got[i].dtype())) {
      output.evidence =
          message("every step is right for its own inputs, but the settings promise a relative RMS error under {}",
                  allowance_.rms);
    } else if (start != nullptr && start->sensitivity != Verdict::ill_conditioned) {
      output.verdict = start->sensitivity;
      output.evidence += ", which inputs that agree within the tolerance tip the other way";
    } else if (!is_given(given_tolerance(i))) {
      differences.push_back({wire, result.expected[i], got[i], output.comparison});
      unexplained.emplace_back(&output, start);
    }
  }

  const std::vector<Finding> findings =
      explain(whole, differences, std::max(allowance_.last_bits, measured_last_bits(checked.steps)));
  for (size_t i = 0; i < findings.size(); ++i) {
    if (findings[i].verdict == Verdict::wrong) continue;
    const auto [output, start] = unexplained[i];
    output->verdict = start != nullptr ? start->sensitivity : findings[i].verdict;
    output->evidence += "; " + findings[i].evidence;
  }
}

}  // namespace twinrun
