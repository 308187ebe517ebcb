// The results of `bench`, as a page.
#include "tools/cli/bench_report.h"
#include "tools/report/page.h"

namespace twinrun::cli {
namespace {

Page::Cell figure(double number) { return {rounded(number), number}; }

void add_summary(Page& page, const BenchReport& report) {
  std::vector<Page::Row> rows;
  for (const BenchRow& row : report.rows) {
    const BenchmarkResult& r = row.result;
    rows.push_back({{row.model,
                     row.shapes(),
                     row.backend,
                     {to_text(r.threads), static_cast<double>(r.threads)},
                     figure(r.load_ms),
                     figure(r.first_run_ms),
                     figure(r.latency_ms.median),
                     figure(r.latency_ms.p99),
                     figure(r.gflops),
                     figure(100 * r.gflops / r.peak_gflops),
                     figure(r.peak_rss_mb)},
                    !row.ok()});
  }
  page.add_table({"model", "shapes", "backend", "threads", "load ms", "first run ms", "median ms", "p99 ms", "GFLOP/s",
                  "% of peak", "peak MB"},
                 rows);
}

void add_errors(Page& page, const Verification& verification) {
  std::vector<Page::Point> errors;
  errors.reserve(verification.steps.size());
  for (const StepReport& step : verification.steps) {
    errors.push_back({message("{} for {}", step.op, abridged(step.nodes)),
                      {step.local.relative_rms_error, step.accumulated_error},
                      fails(step.verdict)});
  }
  const std::vector<std::string> outcome{verification.ok() ? "It agrees with the interpreter."
                                                           : "It DIFFERS from the interpreter."};
  page.add_verdict(verification.ok(), verification.first_wrong ? describe(*verification.first_wrong) : outcome);
  page.add_error_plot({"local", "accumulated"}, errors);
}

void add_steps(Page& page, const Profile& profile) {
  std::vector<Page::Point> times;
  std::vector<Page::Row> rows;
  for (const auto& [step, result, ms, flops] : profile.steps) {
    const size_t number = rows.size() + 1;
    times.push_back({message("{}. {} for {}", number, step.op, abridged(step.nodes)), {ms}});
    rows.push_back({{{to_text(number), static_cast<double>(number)},
                     join(step.nodes),
                     step.op,
                     step.kernel,
                     result,
                     figure(ms),
                     figure(ms > 0 ? flops / ms / 1e6 : 0)}});
  }
  page.add_time_plot(times);
  page.add_table({"step", "nodes", "operator", "kernel", "result", "ms", "GFLOP/s"}, rows);
}

}  // namespace

std::string report_html(const BenchReport& report) {
  Page page("Twinrun benchmark");
  std::vector<std::string> machine;
  machine.reserve(report.machine.size());
  for (const auto& [key, value] : report.machine) machine.push_back(message("{}: {}", key, value));
  page.add_text(join(machine, "; "));
  add_summary(page, report);
  for (const BenchRow& row : report.rows) {
    page.add_heading(message("{} {} on {}", row.model, row.shapes(), row.backend));
    if (row.result.verification) add_errors(page, *row.result.verification);
    add_steps(page, row.result.profile);
  }
  return page.html();
}

}  // namespace twinrun::cli
