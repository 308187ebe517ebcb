// A verification as a page, as CSV and as JUnit XML.
#include <algorithm>
#include <cmath>

#include "runtime/core/text.h"
#include "tools/report/page.h"
#include "tools/report/wording.h"

namespace twinrun {
namespace {

/// The RMS error leaves out NaNs, infinities and wrong shapes, which must not look like no error at all.
double shown_error(const Comparison& c) {
  return c.non_finite_failures > 0 || !c.mismatch.empty() ? HUGE_VAL : c.relative_rms_error;
}

Page::Cell error_cell(std::optional<double> error) { return {error ? scientific(*error) : "", error.value_or(-1)}; }

std::vector<std::string> findings(const Verification& verification) {
  std::vector<std::string> lines{verification.ok() ? "The backend agrees with the reference."
                                                   : "The backend DIFFERS from the reference."};
  if (!verification.steps.empty()) lines.push_back(coverage(verification.steps));
  std::ranges::move(describe(verification.outputs), std::back_inserter(lines));
  if (verification.first_wrong) std::ranges::move(describe(*verification.first_wrong), std::back_inserter(lines));
  return lines;
}

void add_outputs(Page& page, const std::vector<OutputReport>& outputs) {
  std::vector<Page::Row> rows;
  rows.reserve(outputs.size());
  for (const auto& [name, verdict, evidence, c] : outputs) {
    rows.push_back({{name,
                     to_text(name_of(verdict)),
                     error_cell(c.largest.error),
                     to_text(c.largest.at),
                     {to_text(c.largest.expected), c.largest.expected},
                     {to_text(c.largest.got), c.largest.got},
                     error_cell(c.relative_rms_error)},
                    fails(verdict)});
  }
  page.add_heading("Outputs");
  page.add_table({"output", "result", "largest error", "at", "expected", "got", "relative RMS error"}, rows);
}

void add_steps(Page& page, const std::vector<StepReport>& steps) {
  std::vector<Page::Point> errors, times;
  std::vector<Page::Row> rows;
  for (const StepReport& step : steps) {
    const size_t number = rows.size() + 1;
    const std::string label = message("{}. {} for {}", number, step.op, abridged(step.nodes));
    const bool is_wrong = fails(step.verdict);
    errors.push_back({label, {shown_error(step.local), step.accumulated_error}, is_wrong});
    times.push_back({label, {step.ms}, is_wrong});
    rows.push_back({{{to_text(number), static_cast<double>(number)},
                     join(step.nodes),
                     step.op,
                     step.kernel,
                     step.result,
                     message("{}{}{}", name_of(step.verdict), step.evidence.empty() ? "" : ": ", step.evidence),
                     error_cell(shown_error(step.local)),
                     error_cell(step.accumulated_error),
                     step.checked ? error_cell(step.sensitivity) : Page::Cell{"not checked", HUGE_VAL},
                     {rounded(step.ms), step.ms}},
                    is_wrong});
  }
  page.add_heading("Error along the network");
  page.add_text(
      "Relative RMS error. Local: against the interpreter on the step's own inputs. Accumulated: against the "
      "reference's whole run.");
  page.add_error_plot({"local", "accumulated"}, errors);
  page.add_heading("Time per step");
  page.add_text("From the checked run, in which caches are cold. For timing, use bench.");
  page.add_time_plot(times);
  page.add_heading("Steps");
  page.add_table({"step", "nodes", "operator", "kernel", "result", "verdict", "local error", "accumulated error",
                  "sensitivity", "ms"},
                 rows);
}

std::string junit_case(const std::string& suite, const std::string& name, bool has_failed,
                       const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += markup_text(line) + "\n";
  const std::string content = has_failed
                                  ? message("<failure message=\"{}\">{}</failure>", markup_text(lines.front()), text)
                              : lines.empty() ? ""
                                              : message("<system-out>{}</system-out>", text);
  return message("    <testcase classname=\"{}\" name=\"{}\">{}</testcase>\n", markup_text(suite), markup_text(name),
                 content);
}

}  // namespace

std::string html_report(const std::string& title, const Verification& verification) {
  Page page(title);
  page.add_verdict(verification.ok(), findings(verification));
  add_outputs(page, verification.outputs);
  if (!verification.steps.empty()) add_steps(page, verification.steps);
  return page.html();
}

std::string csv_report(const Verification& verification) {
  std::string text =
      "nodes,op,backend,kernel,result,verdict,local_error,accumulated_error,runs,ms,checked,sensitivity\r\n";
  for (const StepReport& step : verification.steps) {
    for (const std::string& cell :
         {join(step.nodes), step.op, step.backend, step.kernel, step.result, to_text(name_of(step.verdict))})
      text += csv_text(cell) + ",";
    text += message("{},{},{},{},{},{}\r\n", shown_error(step.local),
                    step.accumulated_error ? to_text(*step.accumulated_error) : "", step.runs, step.ms, step.checked,
                    step.sensitivity ? to_text(*step.sensitivity) : "");
  }
  return text;
}

std::string junit_report(const std::vector<std::pair<std::string, Verification>>& runs) {
  std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
  for (const auto& [name, run] : runs) {
    std::string cases;
    size_t failures = run.first_wrong ? 1 : 0;
    for (const OutputReport& output : run.outputs) {
      failures += fails(output.verdict) ? 1 : 0;
      cases += junit_case(name, output.name, fails(output.verdict),
                          output.verdict == Verdict::ok ? std::vector<std::string>{} : std::vector{describe(output)});
    }
    if (!run.steps.empty())
      cases += junit_case(name, "(steps)", run.first_wrong.has_value(),
                          run.first_wrong ? describe(*run.first_wrong) : std::vector<std::string>{});
    xml += message("  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\">\n{}  </testsuite>\n", markup_text(name),
                   run.outputs.size() + (run.steps.empty() ? 0 : 1), failures, cases);
  }
  return xml + "</testsuites>\n";
}

}  // namespace twinrun
