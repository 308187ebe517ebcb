#include "runtime/core/text.h"
#include "tools/report/table.h"
#include "tools/report/wording.h"

namespace twinrun {
namespace {

std::string line(std::string_view text) { return printable(text) + "\n"; }

std::string verdict_text(Verdict verdict) {
  return verdict == Verdict::wrong ? "WRONG" : fails(verdict) ? "UNREPEATABLE" : to_text(name_of(verdict));
}

std::string steps_text(const std::vector<StepReport>& steps) {
  Table table{">step", "operator", "kernel", "result", ">local error", ">accumulated", ">sensitivity", "nodes"};
  size_t number = 0;
  for (const StepReport& step : steps) {
    table.add({to_text(++number), std::string(2 * static_cast<size_t>(step.depth), ' ') + step.op, step.kernel,
               verdict_text(step.verdict), scientific(step.local.relative_rms_error),
               step.accumulated_error ? scientific(*step.accumulated_error) : "",
               step.sensitivity ? scientific(*step.sensitivity) : "not checked", abridged(step.nodes)});
  }
  std::string text = table.text();
  for (const StepReport& step : steps) {
    if (!step.evidence.empty() && !fails(step.verdict))
      text += line(message("{}: {}, not a fault: {}", abridged(step.nodes), name_of(step.verdict), step.evidence));
  }
  return text + "\n";
}

}  // namespace

std::string text_report(const Verification& verification, const VerifyOptions& options) {
  Table table{"output", "result", ">largest error", "at", ">expected", ">got", ">relative RMS error"};
  for (const auto& [name, verdict, evidence, c] : verification.outputs) {
    table.add({name, verdict_text(verdict), scientific(c.largest.error), to_text(c.largest.at),
               to_text(c.largest.expected), to_text(c.largest.got), scientific(c.relative_rms_error)});
  }
  std::string text = (options.steps ? steps_text(verification.steps) : "") + table.text();
  for (const std::string& part : describe(verification.outputs)) text += line(part);
  if (verification.restarted_in_float32)
    text += line("The data is beyond an int8 layer's calibrated range, so the run started again in float32.");
  if (!verification.steps.empty()) text += line(coverage(verification.steps));
  text += line(message("{} {} {}.", options.session.backend, verification.ok() ? "agrees with" : "DIFFERS from",
                       options.reference));
  if (verification.first_wrong) {
    for (const std::string& part : describe(*verification.first_wrong)) text += line(part);
  }
  return text;
}

}  // namespace twinrun
