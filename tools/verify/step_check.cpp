#include "tools/verify/step_check.h"

#include <algorithm>
#include <array>
#include <map>

#include "api/model_access.h"
#include "api/session_access.h"
#include "runtime/core/heap.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/partition.h"
#include "tools/verify/finding.h"
#include "tools/verify/lowered.h"
#include "tools/verify/tracker.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// Its work is done by the steps of its subgraphs, which are checked themselves.
bool only_steers(const Step& step) { return !step.subplans.empty() && !step.kernel.prepare && !step.kernel.compute; }

/// The node of the model that computes one of the step's outputs, or null.
const Node* model_node_of(const Step& step) {
  const auto has_origin = [](const Wire* wire) { return wire != nullptr && wire->origin != nullptr; };
  const auto named = std::ranges::find_if(step.node->outputs, has_origin);
  return named != step.node->outputs.end() ? (*named)->origin->producer : nullptr;
}

std::vector<std::string> forceable_ops(const Node& node) {
  std::vector<std::string> ops;
  if (node.def->domain != kTwinrunDomain) ops.emplace_back(node.op());
  for (const SourceNode& source : node.sources) {
    if (node.op().ends_with(source.op) || source.op == "Gemm") ops.push_back(source.op);
  }
  if (ops.empty()) ops.emplace_back(node.op());
  return ops;
}

/// Checking such a step takes so long that fresh pages cost little.
bool is_large(const StepValues& values) {
  constexpr size_t kLeastBytes = size_t{2} << 20;
  const auto is_large_tensor = [](const Value& value) {
    return value.is_tensor() && value.tensor().byte_size() >= kLeastBytes;
  };
  const Step& step = values.step();
  for (int i = 0; i < std::ssize(step.inputs); ++i) {
    if (step.inputs[i] >= 0 && is_large_tensor(values.raw_input(i))) return true;
  }
  return !step.outputs.empty() && step.outputs[0] >= 0 && is_large_tensor(values.raw_output(0));
}

class StepChecker final : public Tracker {
 public:
  StepChecker(const Graph& model, const StepCheckOptions& options, const StepProgress& progress)
      : Tracker(model, options.precisions), ops_(model.ops()), options_(options), progress_(progress) {}

  bool has_fault() const { return result_.fault.has_value(); }
  CheckedRun take_result() { return std::move(result_); }

  /// A fault in the part of the run that is given up is one all the same.
  void restart() override {
    Tracker::restart();
    bounds_.clear();
    methods_ = {};
    digests_.clear();
    if (result_.fault) return;
    result_ = {.has_restarted = true};
    positions_.clear();
  }

 private:
  Replay& replay() const { return *frames().back().replay; }
  int depth() const { return static_cast<int>(frames().size()) - 1; }

  bool is_wanted(const Step& step) const {
    const auto is_listed = [&](const SourceNode& source) { return options_.only.contains(source.id); };
    return options_.only.empty() || std::ranges::any_of(step.node->sources, is_listed);
  }

  /// Whether the step is a node of the model as it stands, and reads what that node reads.
  bool is_untouched(const Step& step) const {
    const Node* original = model_node_of(step);
    const auto is_same = [&](const Wire* own, const Wire* wire) {
      if (own == nullptr || wire == nullptr) return own == wire;
      return own->origin == wire && own->type.dtype == wire->type.dtype &&
             (wire->producer == nullptr || replay().has(wire));
    };
    return original != nullptr && original->def == step.node->def && step.node->rewrites.empty() &&
           std::ranges::equal(step.node->inputs, original->inputs, is_same);
  }

  /// For values that the plan hands on without a step of its own.
  Finding check_passed(const Wire* wire, const Value& got) {
    if (const Value* known = replay().find(wire); known != nullptr && have_same_bits(*known, got)) return {};
    Derivation derived = bounds_.back().derive({wire}, {&methods_});
    if (is_retyped(derived.bounds[0].value, *wire))
      derived.bounds[0] = retyped(ops_, derived.bounds[0], wire->type.dtype);
    return find(derived.bounds[0], got, derived.nodes, options_);
  }

  /// Against the model's nodes, for the outputs that the model has.
  Finding check_meaning(const Step& step, std::span<const Value> outputs) {
    Wires origins;
    std::vector<Encoding> encodings;
    std::vector<Value> got;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::optional<Encoding> encoding =
          step.outputs[i] >= 0 ? Encoding::of(*step.node->outputs[i], precisions()) : std::nullopt;
      if (!encoding) continue;
      origins.push_back(step.node->outputs[i]->origin);
      encodings.push_back(*encoding);
      got.push_back(outputs[i]);
    }
    Derivation derived = bounds_.back().derive(
        origins, {&methods_, is_widened(*step.node), got, !is_partition(*step.node) && !step.depends_on_shapes_only});
    const bool is_lowered = std::ranges::any_of(derived.nodes, [&](const Node* node) {
      const Method* method = methods_.of(*node);
      return method != nullptr && method->precision.arithmetic != Arithmetic::f32;
    });
    Finding worst;
    for (size_t i = 0; i < got.size(); ++i) {
      Finding finding =
          find(encodings[i].encode(ops_, std::move(derived.bounds[i])), got[i], derived.nodes, options_, is_lowered);
      if (finding.is_wrong()) result_.wrong_wires.insert(origins[i]);
      worst.add(std::move(finding));
    }
    return worst;
  }

  /// Against the reference kernel of the step's own node, as rewrites have left it. Nothing, if its weights are gone.
  std::optional<Finding> check_kernel(const StepValues& values, std::span<const Value> outputs) const {
    const Step& step = values.step();
    std::vector<Bounded> operands(step.inputs.size());
    std::vector<const Bounded*> inputs(operands.size());
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (step.inputs[i] < 0) continue;
      const Wire* wire = step.node->inputs[i];
      const Value& value = operands[i].value = wire->is_constant() ? wire->type.value : input_of(values, i);
      if (value.is_tensor() && value.tensor().data() == nullptr && value.tensor().size() > 0) return std::nullopt;
      inputs[i] = &operands[i];
    }
    ReplayServices services(replay().draws());
    // Only an int16 kernel rounds its operands itself.
    const Method method{.pattern = step.kernel.error_pattern,
                        .precision = {step.node->arithmetic == Arithmetic::i16 ? Arithmetic::i16 : Arithmetic::f32},
                        .takes_liberties = is_partition(*step.node)};
    const std::vector<Bounded> expected =
        evaluate_bounded(*step.node, inputs, {&ops_, &services, &method, outputs.data()});
    Finding worst;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (step.outputs[i] >= 0)
        worst.add(find(expected[i], outputs[i], {}, options_, step.node->arithmetic != Arithmetic::f32));
    }
    return worst;
  }

  /// Steps that follow from the shapes are not seen, and are checked with those that read their results.
  void entered() override {
    const Frame& frame = frames().back();
    bounds_.emplace_back(ops_, replay());
    for (const Step& step : frame.plan->steps) {
      if (step.depends_on_shapes_only) methods_.note(step, *frame.source, precisions());
    }
  }

  /// After a fault, the values stay for `reduce`.
  void kept(const Wire* origin) override {
    if (!result_.fault) bounds_.back().settle(origin);
  }

  /// A rewrite upstream can hand an If or a Loop the wrong value without any step in between.
  void starting(const StepValues& values) override {
    const Step& step = values.step();
    if (!is_wanted(step) || !only_steers(step)) return;
    const Node* original = model_node_of(step);
    Finding finding;
    for (int i = 0; original != nullptr && original->inputs.size() == step.inputs.size() && i < std::ssize(step.inputs);
         ++i) {
      if (original->inputs[i] != nullptr) finding.add(check_passed(original->inputs[i], input_of(values, i)));
    }
    finding.is_bounded = false;
    note(values, std::move(finding), {}, /*is_in_kernel=*/false);
  }

  void finished(const StepValues& values, std::span<const Value> outputs, double ms) override {
    const Step& step = values.step();
    methods_.note(step, *frames().back().source, precisions());
    if (const std::vector<Step>& steps = frames().back().plan->steps; depth() == 0 && progress_)
      progress_(static_cast<double>(&step - steps.data()) / static_cast<double>(steps.size()));
    if (!is_wanted(step) || only_steers(step)) return;
    const bool is_reference = values.ran_reference();
    // The bounds of earlier steps have left holes of other sizes, in each thread's heap.
    if (is_large(values)) trim_heap();
    Finding finding = is_reference && is_untouched(step) ? Finding{} : check_meaning(step, outputs);
    const auto is_made_up = [&](const Wire* wire) { return wire != nullptr && !Encoding::of(*wire, precisions()); };
    std::optional<bool> is_in_kernel = false;
    // A kernel in 16-bit floats or int8 is held to float32 against its own node, which has the operands as they are
    // rounded.
    const bool lacks_bound = !finding.is_bounded && !is_partition(*step.node);
    if (!is_reference && (finding.is_wrong() || lacks_bound || step.node->arithmetic >= Arithmetic::f16 ||
                          std::ranges::any_of(step.node->outputs, is_made_up))) {
      std::optional<Finding> own = check_kernel(values, outputs);
      is_in_kernel = own ? std::optional(own->is_wrong()) : std::nullopt;
      if (own && !finding.is_wrong()) finding.add(std::move(*own));
      if (!own && finding.is_unexplained && lacks_bound) {
        finding.verdict = Verdict::wrong;
        finding.comparison.mismatch = "it is beyond the default tolerance, and no bound allows that";
      }
    }
    finding.is_bounded = finding.is_bounded && finding.sensitivity && !is_reference;
    if (step.kernel.error_pattern.has_byte_blocks) finding.tipping = std::max(finding.tipping, Tipping::edge);
    const size_t position = note(values, std::move(finding), outputs, is_in_kernel);
    result_.steps[position].ms += ms;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const size_t digest = digest_of(outputs[i]);
      result_.notes[position].digest = combined(result_.notes[position].digest, digest);
      if (depth() == 0 && step.outputs[i] >= 0) digests_[step.outputs[i]] = digest;
    }
  }

  /// The same holds for a graph's outputs.
  void leaving(std::span<const Value> outputs) override {
    const std::vector<GraphOutput>& ports = frames().back().source->outputs();
    for (size_t i = 0; i < outputs.size() && depth() == 0; ++i) result_.digests.push_back(digest_of(outputs[i]));
    for (size_t i = 0; i < outputs.size() && !result_.fault; ++i) {
      Finding finding = check_passed(ports[i].wire, outputs[i]);
      const auto written = depth() == 0 ? digests_.find(frames().back().plan->outputs[i]) : digests_.end();
      if (written != digests_.end() && written->second != result_.digests[i])
        finding = {.verdict = Verdict::wrong, .comparison = {.mismatch = "a later step has written over it"}};
      if (!finding.is_wrong()) continue;
      result_.wrong_wires.insert(ports[i].wire);
      StepReport report{.op = "output",
                        .kernel = "none",
                        .depth = depth(),
                        .result = to_text(Type::of(outputs[i])),
                        .verdict = Verdict::wrong,
                        .local = finding.comparison,
                        .runs = 1,
                        .checked = true,
                        .sensitivity = finding.sensitivity};
      if (finding.replayed.empty() && ports[i].wire->producer != nullptr)
        finding.replayed.push_back(ports[i].wire->producer);
      for (const Node* node : finding.replayed) report.nodes.push_back(node->sources.front().name);
      result_.steps.push_back(report);
      result_.notes.emplace_back();
      found_fault(std::move(report), finding.replayed).is_in_kernel = false;
    }
    bounds_.pop_back();
  }

  size_t position_of(const Step& step) {
    const auto [entry, is_new] = positions_.try_emplace(&step, result_.steps.size());
    if (!is_new) return entry->second;
    StepReport& report = result_.steps.emplace_back(StepReport{.op = std::string(step.node->op()), .depth = depth()});
    for (const SourceNode& source : step.node->sources) report.nodes.push_back(source.name);
    StepNotes& notes = result_.notes.emplace_back(&step);
    for (const SourceNode& source : frames().front().running->node->sources) notes.outer_ids.insert(source.id);
    return entry->second;
  }

  /// A step that runs several times is shown at its worst.
  size_t note(const StepValues& values, Finding finding, std::span<const Value> outputs,
              std::optional<bool> is_in_kernel) {
    const Step& step = values.step();
    const size_t position = position_of(step);
    StepReport& report = result_.steps[position];
    StepNotes& notes = result_.notes[position];
    notes.tipping = std::max(notes.tipping, finding.tipping);
    notes.is_inconclusive =
        notes.is_inconclusive || (finding.is_inconclusive && is_partition(*step.node) && step.node->sources.size() > 1);
    const bool is_first = report.runs++ == 0;
    report.checked = (is_first || report.checked) && finding.is_bounded;
    report.sensitivity = report.checked ? std::max(report.sensitivity, finding.sensitivity) : std::nullopt;
    if (!is_first && std::pair(finding.verdict, finding.comparison.relative_rms_error) <=
                         std::pair(report.verdict, report.local.relative_rms_error))
      return position;

    report.backend = only_steers(step) ? std::string_view(step.backend) : values.backend_name();
    report.kernel = only_steers(step) ? std::string_view(step.kernel.name) : values.kernel_name();
    report.verdict = finding.verdict;
    report.evidence = finding.evidence;
    report.local = finding.comparison;
    report.inputs.clear();
    for (int i = 0; i < std::ssize(step.inputs); ++i) {
      if (step.inputs[i] >= 0) report.inputs.push_back(to_text(Type::of(values.raw_input(i))));
    }
    const auto first =
        std::ranges::find_if(outputs, [](const Value& value) { return value.kind() != Value::Kind::none; });
    if (first != outputs.end()) report.result = to_text(Type::of(*first));
    if (!finding.is_wrong() || result_.fault) return position;

    finding.replayed.push_back(step.node);
    FaultSite& site = found_fault(report, finding.replayed);
    site.is_in_kernel = is_in_kernel;
    site.rewrites = step.node->rewrites;
    site.ops = forceable_ops(*step.node);
    return position;
  }

  FaultSite& found_fault(StepReport report, const std::vector<const Node*>& nodes) {
    FaultSite site{.step = std::move(report),
                   .graph = frames().back().source,
                   .replay = frames().back().replay,
                   .found_with = options_};
    for (const Node* node : nodes) {
      for (const SourceNode& source : node->sources) site.node_ids.insert(source.id);
    }
    return result_.fault.emplace(std::move(site));
  }

  const OpRegistry& ops_;
  const StepCheckOptions& options_;
  const StepProgress& progress_;
  /// One for each frame.
  std::vector<BoundedReplay> bounds_;
  Methods methods_;
  CheckedRun result_;
  std::map<const Step*, size_t> positions_;
  /// Of what each slot of the model's plan held after its step.
  std::map<Slot, size_t> digests_;
};

}  // namespace

CheckedRun check_steps(const Model& model, const Session& session, std::span<const Value> inputs,
                       const StepCheckOptions& options, const StepProgress& progress) {
  StepChecker checker(graph_of(model), options, progress);
  std::vector<Value> outputs(model.outputs().size());
  bool is_cut_short = false;
  try {
    run_session(session, inputs, outputs, {.observer = &checker, .draws_as_new = true});
  } catch (const ModelError&) {
    // A wrong index or size can make a later step refuse its inputs.
    if (!checker.has_fault()) throw;
    is_cut_short = true;
  }
  CheckedRun run = checker.take_result();
  run.outputs = std::move(outputs);
  run.is_cut_short = is_cut_short;
  return run;
}

}  // namespace twinrun
