#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/session_access.h"
#include "serializer/files.h"
#include "tools/bench/summary.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/input_sets.h"
#include "tools/cli/output.h"
#include "tools/cli/output_files.h"
#include "tools/cli/progress_bar.h"
#include "tools/verify/cutting.h"
#include "tools/verify/examiner.h"
#include "tools/verify/generation_check.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

struct VerifyArguments : ComparisonOptions {
  bool steps = false, blame = true;
  GenerationLengths lengths;
  std::filesystem::path html, csv, junit;
};

VerifyOptions settings_of(const VerifyArguments& options) {
  VerifyOptions settings = verify_options(options);
  settings.steps = options.steps || !options.html.empty() || !options.csv.empty();
  settings.blame = options.blame;
  return settings;
}

Json report_json(const VerifyArguments& options, const Verification& worst, const NamedRuns& runs) {
  Json json{{"ok", worst.ok()}, {"backend", options.session.backend}, {"reference", options.reference}};
  json.update(to_json(worst));
  for (const auto& [name, run] : runs) json["input_sets"].push_back({{"name", name}, {"ok", run.ok()}});
  return json;
}

void print_report(const VerifyArguments& options, const Verification& worst, const NamedRuns& runs) {
  if (runs.size() > 1) {
    std::vector<std::string> failed;
    for (const auto& [name, run] : runs) {
      if (!run.ok()) failed.push_back(message("({})", name));
    }
    print_line(message("The worst of {} {}, of which {} fail{}{}", runs.size(),
                       options.lengths.prompt > 0 ? "runs" : "input sets", failed.size(), failed.empty() ? "" : ": ",
                       abridged(failed)));
  }
  std::fputs(text_report(worst, settings_of(options)).c_str(), stdout);
}

/// A plug-in that takes nothing would agree with the interpreter too.
void print_fallback_notice(const Session& session) {
  const std::string first = first_backend_of(session).name();
  std::vector<std::string> elsewhere;
  for (const PlannedStep& planned : planned_steps(session)) {
    if (planned.step.backend != first && planned.step.backend == "interpreter")
      elsewhere.push_back(planned.step.nodes[0]);
  }
  if (first != "cpu" && !elsewhere.empty())
    print_notice(message("{} leaves {} to the interpreter; inspect --plan says why", first, abridged(elsewhere)));
}

/// These two say in `first` which inputs were generated.
NamedRuns verify_input_sets(const VerifyArguments& options, const Model& model, InputSet& first) {
  const std::vector<NamedInputs> sets = input_sets(options, model, options.seeds);
  first = gather_inputs(model, sets.front().sources);
  const Model examined = model_for_sets(model, sets);
  std::optional<Examiner> examiner;
  const auto examine = [&](const InputSet& inputs, bool blames, const Examiner::Progress& progress) {
    try {
      if (!examiner) print_fallback_notice(examiner.emplace(examined, settings_of(options)).session());
      return examiner->run(inputs.values, blames, progress).verification;
    } catch (const ModelError& error) {
      const std::optional<Fault> fault = locate_failure(examined, options.session, inputs.values);
      if (!fault) blame_picked_shapes(inputs, error);
      return Verification{.first_wrong = fault};
    }
  };

  NamedRuns runs;
  bool has_fault = false;
  for (ProgressBar bar; const auto& [name, sources] : sets) {
    const auto progress = [&](std::string_view stage, double share) {
      bar.show((static_cast<double>(runs.size()) + share) / static_cast<double>(sets.size()),
               sets.size() > 1 ? name : std::string(stage));
    };
    // One fault is blamed, since that takes several compilations.
    Verification run = examine(runs.empty() ? first : gather_inputs(model, sources), !has_fault, progress);
    has_fault = has_fault || run.first_wrong;
    runs.emplace_back(name.empty() ? model_file(options).string() : name, std::move(run));
  }
  return runs;
}

NamedRuns verify_tokens(const VerifyArguments& options, const Model& model, InputSet& first) {
  if (options.seeds > 1 || !options.further_inputs.empty())
    throw UsageError("--prompt checks one sequence, so it takes neither --seeds nor lists of sizes");
  const DecoderPorts ports(model);
  const Prompt prompt(model, ports, options.inputs, options.lengths.prompt);
  first.generated = prompt.generated;
  ProgressBar bar;
  return verify_generation(model, ports, prompt, options.lengths.generated, settings_of(options),
                           [&](std::string_view stage, double share) { bar.show(share, std::string(stage)); });
}

ExitStatus verify_command(VerifyArguments& options) {
  check_output_files(options, {{"--html", options.html}, {"--csv", options.csv}, {"--junit", options.junit}});
  complete(options);
  complete_lengths(options.lengths);
  const std::filesystem::path file = model_file(options);
  const Model model = Model::load(file, options.load);
  InputSet first;
  const NamedRuns runs =
      options.lengths.prompt > 0 ? verify_tokens(options, model, first) : verify_input_sets(options, model, first);
  Verification worst = runs.front().second;
  for (const auto& [name, run] : std::span(runs).subspan(1)) worst = worst_of({worst, run});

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

}  // namespace

void add_verify_command(Commands& commands) {
  const auto [app, o] = commands.add(
      {"verify", "Compare a backend with the interpreter", "model.onnx --dim batch=4 --seed 1"}, verify_command);
  add_model_argument(app, o, kModelOrCase);
  app.add_flag("--steps", o.steps, "Show each step of the plan, with its errors and sensitivity");
  app.add_flag_callback(
      "--no-blame", [&o] { o.blame = false; }, "Name a wrong step, but look for no cause or workaround");
  app.add_option("--html", o.html, "Write a page with every step's error and time")->type_name("FILE");
  app.add_option("--csv", o.csv, "Write a line for every step")->type_name("FILE");
  app.add_option("--junit", o.junit, "Write JUnit XML")->type_name("FILE");
  add_generation_options(app, o.lengths);
  add_comparison_options(app, o);
  add_running_options(app, o, /*takes_lists=*/true);
}

}  // namespace twinrun::cli
