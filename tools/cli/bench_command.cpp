#include <nlohmann/json.hpp>

#include "api/internals.h"
#include "serializer/files.h"
#include "tools/bench/zoo.h"
#include "tools/cli/bench_report.h"
#include "tools/cli/options.h"
#include "tools/cli/progress_bar.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

/// A model with one set of inputs.
using Job = ZooModel;

std::vector<Job> list_jobs(const Options& options, std::vector<std::string>& missing) {
  const BenchOptions& bench = options.bench;
  if (options.paths.empty() && !bench.zoo) throw UsageError("give one or more models, or --zoo");
  const InputSources& given = options.inputs;
  const bool sets_inputs =
      !given.files.empty() || !given.folder.empty() || !given.shapes.empty() || !given.dims.empty();
  std::vector<Job> jobs;
  for (const auto& path : options.paths) {
    for (const InputSources& inputs : input_variants(options)) jobs.push_back({path.string(), path, inputs});
  }
  for (ZooModel& model : bench.zoo ? zoo_models(bench.filters, bench.zoo_dir) : std::vector<ZooModel>{}) {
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

std::vector<BenchRow> run_jobs(const std::vector<Job>& jobs, const Options& options) {
  const BenchOptions& bench = options.bench;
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
          .runs = options.runs,
          .concurrency = bench.concurrency,
          .profile = options.profile || !bench.trace.empty() || !options.html.empty(),
          .verify = bench.verify,
          .verifies_steps = !options.html.empty(),
          .tolerance = options.tolerance,
          .progress = [&](double done) { bar.show((static_cast<double>(rows.size()) + done) / total, label); }};
      settings.session.backend = backend;
      settings.progress(0);
      rows.push_back({job.name, backend, bench.concurrency, benchmark(job.file, settings)});
    }
  }
  return rows;
}

}  // namespace

ExitStatus bench_command(const Options& options) {
  const BenchOptions& bench = options.bench;
  // Whatever can be wrong with a file is found before the time is spent.
  const std::optional<Baseline> baseline =
      bench.baseline.empty() ? std::nullopt : std::optional(Baseline(bench.baseline));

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
  if (!bench.trace.empty()) write_file(bench.trace, {report_trace(report)});
  for (BenchRow& row : report.rows) {
    if (!options.profile) row.result.profile = {};
  }
  options.json ? print_json(report_json(report)) : print_report(report);
  if (baseline && std::ranges::none_of(report.rows, [](const BenchRow& row) { return row.change.has_value(); }))
    return kBadUsage;
  return report.ok() ? kFine : kDiffers;
}

}  // namespace twinrun::cli
