#include <nlohmann/json.hpp>

#include "tools/bench/benchmark.h"
#include "tools/cli/options.h"
#include "tools/cli/output.h"

namespace twinrun::cli {
namespace {

struct Row {
  std::string model, backend;
  BenchmarkResult result;
};

Json row_json(const Row& row, bool with_profile) {
  const BenchmarkResult& r = row.result;
  Json json{{"model", row.model},
            {"backend", row.backend},
            {"threads", r.threads},
            {"runs", r.runs},
            {"load_ms", r.load_ms},
            {"first_run_ms", r.first_run_ms},
            {"latency_ms",
             {{"min", r.latency_ms.min},
              {"median", r.latency_ms.median},
              {"p90", r.latency_ms.p90},
              {"p99", r.latency_ms.p99}}},
            {"gflops", r.gflops},
            {"peak_rss_mb", r.peak_rss_mb},
            {"generated_inputs", generated_json(r.ports, r.inputs)}};
  if (with_profile) json["profile"] = Json::array();
  for (const StepProfile& step : r.profile) {
    json["profile"].push_back(to_json(step.step));
    json["profile"].back().update({{"result", step.result}, {"ms", step.ms}, {"flops", step.flops}});
  }
  return json;
}

void print_profile(const Row& row) {
  struct Total {
    std::string name;
    int steps = 0;
    double ms = 0, flops = 0;
  };
  const auto rate = [](double flops, double ms) { return flops > 0 ? rounded(flops / ms / 1e6) : ""; };
  Table steps{">ms", ">GFLOP/s", "operator", "kernel", "result", "nodes"};
  std::vector<Total> totals;
  double all_ms = 0;
  for (const StepProfile& p : row.result.profile) {
    steps.add({rounded(p.ms), rate(p.flops, p.ms), p.step.op, p.step.kernel, p.result, abridged(p.step.nodes)});
    const std::string name = message("{} ({})", p.step.op, p.step.kernel);
    const auto found = std::ranges::find(totals, name, &Total::name);
    Total& total = found != totals.end() ? *found : totals.emplace_back(name);
    total = {name, total.steps + 1, total.ms + p.ms, total.flops + p.flops};
    all_ms += p.ms;
  }
  std::ranges::sort(totals, std::greater(), &Total::ms);
  Table operators{">ms", ">%", ">GFLOP/s", ">steps", "operator"};
  for (const Total& t : totals)
    operators.add({rounded(t.ms), rounded(100 * t.ms / all_ms), rate(t.flops, t.ms), to_text(t.steps), t.name});
  print_line();
  print_line(message("{} on {}:", row.model, row.backend));
  steps.print();
  print_line();
  operators.print();
}

void print_rows(const std::vector<Row>& rows, const Options& options) {
  Table table{"model",   "backend", ">threads", ">load",    ">first run", ">min",
              ">median", ">p90",    ">p99",     ">GFLOP/s", ">peak MB"};
  for (const Row& row : rows) {
    const BenchmarkResult& r = row.result;
    if (row.backend == options.backends.front()) print_generated(r.ports, r.inputs);
    table.add({row.model, row.backend, to_text(r.threads), rounded(r.load_ms), rounded(r.first_run_ms),
               rounded(r.latency_ms.min), rounded(r.latency_ms.median), rounded(r.latency_ms.p90),
               rounded(r.latency_ms.p99), rounded(r.gflops), rounded(r.peak_rss_mb)});
  }
  table.print();
  print_line("Times are in milliseconds.");
  if (options.profile) std::ranges::for_each(rows, print_profile);
}

}  // namespace

ExitStatus bench_command(const Options& options) {
  std::vector<Row> rows;
  for (const auto& model : options.paths) {
    for (const std::string& backend : options.backends) {
      BenchmarkOptions settings{options.load, options.session, options.inputs, options.runs, options.profile};
      settings.session.backend = backend;
      rows.push_back({model.string(), backend, benchmark(model, settings)});
    }
  }
  if (options.json) {
    Json results = Json::array();
    for (const Row& row : rows) results.push_back(row_json(row, options.profile));
    print_json({{"results", results}});
  } else {
    print_rows(rows, options);
  }
  return kFine;
}

}  // namespace twinrun::cli
