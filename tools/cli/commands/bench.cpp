#include <nlohmann/json.hpp>

#include "api/registry.h"
#include "serializer/files.h"
#include "tools/bench/zoo.h"
#include "tools/cli/bench_report.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/output_files.h"
#include "tools/cli/progress_bar.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

struct BenchOptions : Options {
  bool zoo = false;
  std::vector<std::string> filters;
  std::filesystem::path zoo_dir;
  int runs = 0, concurrency = 1;
  GenerationLengths lengths;
  bool verify = false, profile = false;
  ToleranceOverride tolerance;
  std::filesystem::path baseline, csv, html, trace;
};

void check_report_files(const BenchOptions& options) {
  Options reading = options;
  for (const ZooModel& model : options.zoo ? zoo_models(options.filters, options.zoo_dir) : std::vector<ZooModel>{}) {
    if (!model.file.empty()) reading.paths.push_back(model.file);
  }
  check_output_files(reading, {{"--html", options.html}, {"--csv", options.csv}, {"--trace", options.trace}},
                     {{options.baseline, "the baseline"}});
}

/// A model with one set of inputs.
using Job = ZooModel;

std::vector<Job> list_jobs(const BenchOptions& options, std::vector<std::string>& missing) {
  if (options.paths.empty() && !options.zoo) throw UsageError("give one or more models, or --zoo");
  const InputSources& given = options.inputs;
  const bool sets_inputs =
      !given.files.empty() || !given.folder.empty() || !given.shapes.empty() || !given.dims.empty();
  std::vector<Job> jobs;
  for (const auto& path : options.paths) {
    for (const InputSources& inputs : input_variants(options)) jobs.push_back({path.string(), path, inputs});
  }
  for (ZooModel& model : options.zoo ? zoo_models(options.filters, options.zoo_dir) : std::vector<ZooModel>{}) {
    if (model.file.empty()) {
      missing.push_back(model.name);
    } else if (sets_inputs || !given.ranges.empty()) {
      for (const InputSources& inputs : input_variants(options)) jobs.push_back({model.name, model.file, inputs});
    } else {
      model.inputs.seed = given.seed;
      jobs.push_back(std::move(model));
    }
  }
  if (jobs.empty())
    throw FileError(message("none of these models has been fetched; run `{}`", fetch_command(join(missing, " "))));
  return jobs;
}

std::vector<BenchRow> run_jobs(const std::vector<Job>& jobs, const BenchOptions& options) {
  const auto total = static_cast<double>(jobs.size() * options.backends.size());
  ProgressBar bar;
  std::vector<BenchRow> rows;
  for (const Job& job : jobs) {
    for (const std::string& backend : options.backends) {
      const std::string label = message("{} on {}", job.name, backend);
      BenchmarkOptions settings{
          .load = options.load,
          .session = options.session,
          .inputs = job.inputs,
          .lengths = options.lengths,
          .runs = options.runs,
          .concurrency = options.concurrency,
          .profile = options.profile || !options.trace.empty() || !options.html.empty(),
          .verify = options.verify,
          .verifies_steps = !options.html.empty(),
          .tolerance = options.tolerance,
          .progress = [&](double done) { bar.show((static_cast<double>(rows.size()) + done) / total, label); }};
      settings.session.backend = backend;
      settings.progress(0);
      rows.push_back({job.name, backend, options.concurrency, benchmark(job.file, settings)});
    }
  }
  return rows;
}

ExitStatus bench_command(BenchOptions& options) {
  check_report_files(options);
  complete(options, /*allows_several_backends=*/true);
  complete_lengths(options.lengths);
  // Whatever can be wrong with a file is found before the time is spent.
  const std::optional<Baseline> baseline =
      options.baseline.empty() ? std::nullopt : std::optional(Baseline(options.baseline));

  BenchReport report;
  for (const std::string& name : split("cpu," + join(options.backends, ","), ','))
    report.machine.merge(find_backend(name, options.session.backend_options)->info().details);
  report.rows = run_jobs(list_jobs(options, report.missing), options);

  for (BenchRow& row : report.rows) {
    if (!baseline) break;
    row.change = baseline->change_of(row);
    if (!row.change)
      print_notice(
          message("the baseline has no run of {} on {} with these shapes and threads", row.model, row.backend));
  }
  if (!options.csv.empty()) write_file(options.csv, {report_csv(report)});
  if (!options.html.empty()) write_file(options.html, {report_html(report)});
  if (!options.trace.empty()) write_file(options.trace, {report_trace(report)});
  for (BenchRow& row : report.rows) {
    if (!options.profile) row.result.profile = {};
  }
  options.json ? print_json(report_json(report)) : print_report(report);
  if (baseline && std::ranges::none_of(report.rows, [](const BenchRow& row) { return row.change.has_value(); }))
    return kBadUsage;
  return report.ok() ? kFine : kDiffers;
}

}  // namespace

void add_bench_command(Commands& commands) {
  const auto [app, o] =
      commands.add({"bench", "Time models; repeat --backend to compare backends", "model.onnx --threads 2 --profile"},
                   bench_command);
  app.add_option("MODEL", o.paths, "Model files")->type_name("");
  app.add_flag("--zoo", o.zoo, "Time the zoo's models");
  add_repeated(app, "--filter", "TEXT", "Only the zoo's models whose name or format holds this",
               [&o](const std::string& text) {
                 o.zoo = true;
                 o.filters.push_back(text);
               });
  app.add_option("--zoo-dir", o.zoo_dir, "Where the zoo's files are; default: the cache")->type_name("DIR");
  app.add_option("--runs", o.runs, "Default: as many as fit in a second")->check(between(1, 1'000'000'000));
  app.add_option("--concurrency", o.concurrency, "Threads that call one session at once")->check(between(1, 1024));
  add_generation_options(app, o.lengths);
  app.add_flag("--verify", o.verify, "Check the outputs against the interpreter too");
  app.add_flag("--profile", o.profile, "Time each step and operator too");
  app.add_option("--baseline", o.baseline, "Fail if slower than this saved --json report")->type_name("FILE");
  app.add_option("--csv", o.csv, "Write the results as CSV")->type_name("FILE");
  app.add_option("--html", o.html, "Write a page with every step's time")->type_name("FILE");
  app.add_option("--trace", o.trace, "Write a trace that Perfetto opens")->type_name("FILE");
  add_tolerance_options(app, o.tolerance);
  add_running_options(app, o, /*takes_lists=*/true);
}

}  // namespace twinrun::cli
