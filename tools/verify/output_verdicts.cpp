#include "tools/verify/output_verdicts.h"

#include <fmt/format.h>
#include <algorithm>
#include <unordered_map>

#include "runtime/graph/op_registry.h"
#include "tools/verify/finding.h"

namespace twinrun {
namespace {

/// What a value has come through.
struct History {
  /// The default tolerance of the coarsest type that data is rounded to on the way. A float16 network is no more exact
  /// for ending in a Cast to float32.
  double rtol = 0;
  /// The position among the steps of the last whose result is discrete, and of the first that was seen to tip.
  std::optional<size_t> discrete, tipped;
  bool is_after_fault = false;
  /// It is beyond its bound, or is a view of a value that is.
  bool is_faulty = false;

  void add(const History& other) {
    rtol = std::max(rtol, other.rtol);
    discrete = std::max(discrete, other.discrete);
    if (other.tipped) tipped = std::min(*other.tipped, tipped.value_or(SIZE_MAX));
    is_after_fault = is_after_fault || other.is_after_fault;
  }
};

std::unordered_map<int, History> own_histories(const CheckedRun& run) {
  std::unordered_map<int, History> histories;
  for (size_t i = 0; i < run.steps.size(); ++i) {
    const Verdict verdict = run.steps[i].verdict;
    History own{.is_after_fault = fails(verdict)};
    if (run.notes[i].tipping != Tipping::none) own.discrete = i;
    if (verdict == Verdict::tie || verdict == Verdict::rounding_edge) own.tipped = i;
    for (const int id : run.notes[i].outer_ids) histories[id].add(own);
  }
  if (!run.fault) return histories;
  for (const int id : run.fault->node_ids) histories[id].is_after_fault = true;
  return histories;
}

std::vector<History> output_histories(const Graph& graph, const CheckedRun& run) {
  std::unordered_map<int, History> own = own_histories(run);
  std::unordered_map<const Wire*, History> histories;
  std::unordered_map<const Wire*, bool> varies;
  for (const Wire* input : graph.inputs()) varies[input] = true;
  for (const Node& node : graph.nodes()) {
    History history = own[node.sources.front().id];
    bool is_data = false;
    for (const Wire* input : node.inputs) {
      if (node.def->reads_only_shapes) break;
      history.add(histories[input]);
      history.is_faulty = history.is_faulty || (node.def->is_view && histories[input].is_faulty);
      is_data = is_data || varies[input];
    }
    for (const Wire* output : node.outputs) {
      if (output == nullptr) continue;
      const DType dtype = output->type.dtype;
      varies[output] = is_data;
      histories[output] = history;
      histories[output].is_faulty = history.is_faulty || run.wrong_wires.contains(output);
      histories[output].rtol = kIndices.contains(dtype) || !is_data
                                   ? 0
                                   : std::max(history.rtol, node.def->is_view ? 0 : default_rtol(dtype));
    }
  }
  std::vector<History> result;
  for (const GraphOutput& output : graph.outputs()) result.push_back(histories[output.wire]);
  return result;
}

/// With every step right, an output can differ only by rounding that something on the way has magnified.
void explain(OutputReport& output, const History& history, const CheckedRun& run) {
  const std::optional<size_t> cause = history.tipped ? history.tipped : history.discrete;
  output.verdict = verdict_of(cause ? run.notes[*cause].tipping : Tipping::none);
  output.evidence = "every step on the way is right for its own inputs";
  if (!cause) return;
  const StepReport& step = run.steps[*cause];
  const Step* planned = run.notes[*cause].step;
  output.evidence += planned != nullptr && planned->kernel.error_pattern.has_byte_blocks
                         ? message("; {} rounds its data to int8, as its accuracy_level permits", step.nodes.front())
                         : message("; rounding can tip {} ({})", step.nodes.back(), step.op);
}

OutputReport judge_output(const JudgedRun& judged, size_t index, const History& history) {
  const Value &expected = judged.expected[index], &got = judged.run.outputs[index];
  OutputReport output{.name = judged.model.outputs()[index].name};
  const ToleranceOverride given = given_tolerance(judged.options, output.name);
  const bool is_given = given.rtol || given.atol;
  const double promised = is_given || !is_float(expected.dtype()) ? 0 : judged.promised_error;
  const Tolerance tolerance{.rtol = given.rtol.value_or(std::max(history.rtol, default_rtol(expected.dtype()))),
                            .atol = given.atol,
                            .ignores_masks = true,
                            .rms = promised};
  const Comparison& c = output.comparison = compare(expected, got, tolerance);
  if (judged.run.is_cut_short) {
    output.verdict = Verdict::wrong;
    output.evidence = "the run has failed after a wrong step";
  } else if (promised > 0 && (!c.ok() || c.relative_rms_error > promised)) {
    output.verdict = Verdict::wrong;
    output.evidence =
        fmt::format("its relative RMS error is {:.1e}, and its precision promises {}", c.relative_rms_error, promised);
  } else if (history.is_faulty && !is_given) {
    output.verdict = Verdict::wrong;
    if (c.ok()) output.evidence = "it is the result of a step that is beyond its bound";
  } else if (!c.ok() && (is_given || history.is_after_fault || judged.options.reference != "interpreter")) {
    output.verdict = Verdict::wrong;
  } else if (!c.ok()) {
    explain(output, history, judged.run);
  }
  return output;
}

}  // namespace

ToleranceOverride given_tolerance(const VerifyOptions& options, const std::string& output) {
  const auto own = options.output_tolerances.find(output);
  if (own == options.output_tolerances.end()) return options.tolerance;
  return {own->second.rtol ? own->second.rtol : options.tolerance.rtol,
          own->second.atol ? own->second.atol : options.tolerance.atol};
}

std::vector<OutputReport> judge_outputs(const JudgedRun& judged) {
  std::vector<OutputReport> outputs;
  for (const History& history : output_histories(judged.model, judged.run))
    outputs.push_back(judge_output(judged, outputs.size(), history));
  return outputs;
}

}  // namespace twinrun
