#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/internals.h"
#include "serializer/files.h"
#include "tools/bench/summary.h"
#include "tools/cli/input_sets.h"
#include "tools/cli/output.h"
#include "tools/cli/progress_bar.h"
#include "tools/verify/cutting.h"
#include "tools/verify/examiner.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

using NamedRuns = std::vector<std::pair<std::string, Verification>>;

Json comparison_json(const Comparison& c) {
  return {{"max_abs_error", json_number(c.largest.error)},
          {"at", c.largest.at},
          {"expected", json_number(c.largest.expected)},
          {"got", json_number(c.largest.got)},
          {"relative_rms_error", json_number(c.relative_rms_error)},
          {"rtol", c.rtol},
          {"atol", c.atol},
          {"elements", c.elements},
          {"failures", c.failures},
          {"non_finite_failures", c.non_finite_failures},
          {"message", c.summary()}};
}

Json verdict_json(Verdict verdict, const std::string& evidence) {
  return {{"ok", verdict != Verdict::wrong}, {"verdict", name_of(verdict)}, {"evidence", evidence}};
}

Json step_json(const StepReport& step) {
  Json json{{"nodes", step.nodes}, {"op", step.op},         {"backend", step.backend}, {"kernel", step.kernel},
            {"depth", step.depth}, {"inputs", step.inputs}, {"result", step.result}};
  json.update(verdict_json(step.verdict, step.evidence));
  json.update({{"local", comparison_json(step.local)},
               {"accumulated_error", step.accumulated_error ? json_number(*step.accumulated_error) : Json()},
               {"runs", step.runs},
               {"ms", step.ms}});
  return json;
}

Json fault_json(const Fault& fault) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json json = step_json(fault.step);
  json["cause"] = or_null(!fault.rewrite.empty() ? "rewrite" : !fault.kernel.empty() ? "kernel" : "");
  json["rewrite"] =
      fault.rewrite.empty()
          ? Json()
          : Json{{"name", fault.rewrite}, {"number", fault.rewrite_number}, {"nodes", fault.rewritten_nodes}};
  json["workaround"] = or_null(fault.workaround);
  return json;
}

Json report_json(const Options& options, const Verification& worst, const NamedRuns& runs) {
  Json json{{"ok", worst.ok()},
            {"backend", options.session.backend},
            {"reference", options.reference},
            {"outputs", Json::array()},
            {"first_wrong", worst.first_wrong ? fault_json(*worst.first_wrong) : Json()},
            {"steps", Json::array()},
            {"input_sets", Json::array()}};
  for (const OutputReport& output : worst.outputs) {
    Json& entry = json["outputs"].emplace_back(Json{{"name", output.name}});
    entry.update(verdict_json(output.verdict, output.evidence));
    entry.update(comparison_json(output.comparison));
  }
  for (const StepReport& step : worst.steps) json["steps"].push_back(step_json(step));
  for (const auto& [name, run] : runs) json["input_sets"].push_back({{"name", name}, {"ok", run.ok()}});
  return json;
}

std::string verdict_text(Verdict verdict) { return verdict == Verdict::wrong ? "WRONG" : to_text(name_of(verdict)); }

void print_steps(const std::vector<StepReport>& steps) {
  Table table{">step", "operator", "kernel", "result", ">local error", ">accumulated", "nodes"};
  size_t number = 0;
  for (const StepReport& step : steps) {
    table.add({to_text(++number), std::string(2 * static_cast<size_t>(step.depth), ' ') + step.op, step.kernel,
               verdict_text(step.verdict), scientific(step.local.relative_rms_error),
               step.accumulated_error ? scientific(*step.accumulated_error) : "", abridged(step.nodes)});
  }
  table.print();
  for (const StepReport& step : steps) {
    if (!step.evidence.empty())
      print_line(message("{}: {}, not a fault: {}", abridged(step.nodes), name_of(step.verdict), step.evidence));
  }
  print_line();
}

void print_report(const Options& options, const Verification& worst, const NamedRuns& runs) {
  if (options.steps) print_steps(worst.steps);
  if (runs.size() > 1) {
    std::vector<std::string> failed;
    for (const auto& [name, run] : runs) {
      if (!run.ok()) failed.push_back(message("({})", name));
    }
    print_line(message("The worst of {} input sets, of which {} fail{}{}", runs.size(), failed.size(),
                       failed.empty() ? "" : ": ", abridged(failed)));
  }
  Table table{"output", "result", ">largest error", "at", ">expected", ">got", ">relative RMS error"};
  for (const auto& [name, verdict, evidence, c] : worst.outputs) {
    table.add({name, verdict_text(verdict), scientific(c.largest.error), to_text(c.largest.at),
               to_text(c.largest.expected), to_text(c.largest.got), scientific(c.relative_rms_error)});
  }
  table.print();
  for (const OutputReport& output : worst.outputs) {
    if (output.verdict != Verdict::ok) print_line(describe(output));
  }
  print_line(
      message("{} {} {}.", options.session.backend, worst.ok() ? "agrees with" : "DIFFERS from", options.reference));
  if (worst.first_wrong) std::ranges::for_each(describe(*worst.first_wrong), print_line);
}

/// A plug-in that takes nothing would agree with the interpreter too.
void print_fallback_notice(const Session& session) {
  const std::string first = Internals::first_backend(session).name();
  std::vector<std::string> elsewhere;
  for (const PlannedStep& planned : planned_steps(session)) {
    if (planned.step.backend != first && planned.step.backend == "interpreter")
      elsewhere.push_back(planned.step.nodes[0]);
  }
  if (first != "cpu" && !elsewhere.empty())
    print_notice(message("{} leaves {} to the interpreter; inspect --plan says why", first, abridged(elsewhere)));
}

}  // namespace

ExitStatus verify_command(const Options& options) {
  require_folders({options.html, options.csv, options.junit});
  const std::filesystem::path file = model_file(options);
  const Model model = Model::load(file, options.load);
  const std::vector<NamedInputs> sets = input_sets(options);
  InputSet first = gather_inputs(model, sets.front().sources);
  std::optional<Examiner> examiner;
  const auto examine = [&](const std::vector<Value>& inputs, bool blames) {
    try {
      if (!examiner) print_fallback_notice(examiner.emplace(model, verify_options(options)).session());
      return examiner->run(inputs, blames).verification;
    } catch (const ModelError&) {
      const std::optional<Fault> fault = locate_failure(model, options.session, inputs);
      if (!fault) throw;
      return Verification{.first_wrong = fault};
    }
  };

  NamedRuns runs;
  Verification worst;
  for (ProgressBar bar; const auto& [name, sources] : sets) {
    if (sets.size() > 1) bar.show(static_cast<double>(runs.size()) / static_cast<double>(sets.size()), name);
    // One fault is blamed, since that takes several compilations.
    Verification run = examine(runs.empty() ? first.values : gather_inputs(model, sources).values, !worst.first_wrong);
    worst = runs.empty() ? run : worst_of({worst, run});
    runs.emplace_back(name.empty() ? file.string() : name, std::move(run));
  }

  const std::string title = message("{}: {} against {}", file.string(), options.session.backend, options.reference);
  if (!options.html.empty()) write_file(options.html, {html_report(title, worst)});
  if (!options.csv.empty()) write_file(options.csv, {csv_report(worst)});
  if (!options.junit.empty()) write_file(options.junit, {junit_report(runs)});
  if (options.json) {
    Json json = report_json(options, worst, runs);
    json["generated_inputs"] = generated_json(model.inputs(), first);
    print_json(json);
  } else {
    print_generated(model.inputs(), first);
    print_report(options, worst, runs);
  }
  return worst.ok() ? kFine : kDiffers;
}

}  // namespace twinrun::cli
