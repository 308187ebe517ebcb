#include "tools/report/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/core/text.h"

namespace twinrun {

std::string rounded(double number) {
  const int decimals =
      number > 0 && std::isfinite(number) ? std::clamp(2 - static_cast<int>(std::floor(std::log10(number))), 0, 6) : 0;
  return fmt::format("{:.{}f}", number, decimals);
}

std::string scientific(double number) { return number == 0 ? "0" : fmt::format("{:.1e}", number); }

std::string abridged(const std::vector<std::string>& names) {
  constexpr size_t kShown = 2;
  if (names.size() <= kShown) return join(names);
  return message("{} and {} more", join(std::span(names).first(kShown)), names.size() - kShown);
}

std::string describe(const OutputReport& output) {
  if (output.verdict == Verdict::ok) return {};
  const std::string kind = fails(output.verdict) ? "" : message("{}, not a fault: ", name_of(output.verdict));
  const std::string summary = output.comparison.summary();
  return message("'{}': {}{}{}{}", output.name, kind, summary, summary.empty() || output.evidence.empty() ? "" : "; ",
                 output.evidence);
}

std::vector<std::string> describe(const std::vector<OutputReport>& outputs) {
  std::vector<std::string> lines;
  std::map<Verdict, std::vector<const OutputReport*>> harmless;
  for (const OutputReport& output : outputs) {
    if (fails(output.verdict)) {
      lines.push_back(describe(output));
    } else if (output.verdict != Verdict::ok) {
      harmless[output.verdict].push_back(&output);
    }
  }
  for (const auto& [verdict, alike] : harmless) {
    const auto error = [](const OutputReport* output) { return output->comparison.relative_rms_error; };
    lines.push_back(describe(*std::ranges::max(alike, {}, error)));
    if (alike.size() > 1) lines.back() += message(". {} more have that result, and differ less", alike.size() - 1);
  }
  return lines;
}

std::string coverage(const std::vector<StepReport>& steps) {
  std::vector<std::string> unchecked, partly;
  const StepReport* loosest = nullptr;
  int64_t unbounded = 0;
  for (const StepReport& step : steps) {
    unbounded += step.checked ? step.local.unbounded : 0;
    if (step.checked && step.local.unbounded > 0) partly.push_back(step.nodes.empty() ? step.op : step.nodes.back());
    if (!step.checked) unchecked.push_back(message("{} ({})", abridged(step.nodes), step.op));
    if (step.checked && (loosest == nullptr || step.sensitivity > loosest->sensitivity)) loosest = &step;
  }
  std::string text =
      message("Checked {} of {} steps against independent code", steps.size() - unchecked.size(), steps.size());
  if (loosest != nullptr && loosest->sensitivity > 0)
    text += message("; a relative fault of {} in any of them would fail", scientific(loosest->sensitivity.value_or(0)));
  if (unbounded > 0)
    text += message(". Only in part: {}, where {} elements have no bound", abridged(partly), unbounded);
  return text + (unchecked.empty() ? "." : message(". Not checked: {}.", abridged(unchecked)));
}

std::vector<std::string> describe(const Fault& fault) {
  const StepReport& step = fault.step;
  std::vector<std::string> lines{
      message("First wrong step: {} for {}{}", step.op, join(step.nodes), step.depth > 0 ? ", in a subgraph" : ""),
      message("  kernel:     {}{}", step.kernel, step.backend.empty() ? "" : " on " + step.backend),
      message("  shapes:     {} -> {}", join(step.inputs), step.result),
      message("  error:      {}", step.local.summary())};
  if (!fault.kernel.empty()) lines.push_back(message("  cause:      the kernel {}", fault.kernel));
  if (!fault.rewrite.empty())
    lines.push_back(message("  cause:      rewrite {}, {}, on {}", fault.rewrite_number, fault.rewrite,
                            join(fault.rewritten_nodes)));
  if (!fault.workaround.empty()) lines.push_back("  workaround: " + fault.workaround);
  return lines;
}

std::string csv_text(std::string_view text) {
  const std::string plain = printable(text);
  const size_t first = plain.find_first_not_of(' ');
  std::string cell = first != std::string::npos && plain.find_first_of("=+-@") == first ? "\"'" : "\"";
  for (char letter : plain) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string markup_text(std::string_view text) {
  std::string escaped;
  for (char letter : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    escaped += is_markup ? message("&#{};", int{letter}) : std::string{letter};
  }
  return escaped;
}

}  // namespace twinrun
