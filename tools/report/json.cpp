#include "tools/report/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/core/text.h"

namespace twinrun {
namespace {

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
  return {{"ok", !fails(verdict)}, {"verdict", name_of(verdict)}, {"evidence", evidence}};
}

Json step_json(const StepReport& step) {
  Json json{{"nodes", step.nodes}, {"op", step.op},         {"backend", step.backend}, {"kernel", step.kernel},
            {"depth", step.depth}, {"inputs", step.inputs}, {"result", step.result}};
  json.update(verdict_json(step.verdict, step.evidence));
  Json local = comparison_json(step.local);
  local.update({{"share_of_bound", json_number(step.local.share_of_bound)}, {"unbounded", step.local.unbounded}});
  json.update({{"checked", step.checked},
               {"sensitivity", step.sensitivity ? json_number(*step.sensitivity) : Json()},
               {"local", local},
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

}  // namespace

Json json_number(double number) {
  if (std::isfinite(number)) return number;
  return std::isnan(number) ? "nan" : to_text(number);
}

Json to_json(const Verification& verification) {
  Json json{{"ok", verification.ok()},
            {"outputs", Json::array()},
            {"first_wrong", verification.first_wrong ? fault_json(*verification.first_wrong) : Json()},
            {"restarted_in_float32", verification.restarted_in_float32},
            {"steps", Json::array()}};
  for (const OutputReport& output : verification.outputs) {
    Json& entry = json["outputs"].emplace_back(Json{{"name", output.name}});
    entry.update(verdict_json(output.verdict, output.evidence));
    entry.update(comparison_json(output.comparison));
  }
  for (const StepReport& step : verification.steps) json["steps"].push_back(step_json(step));
  return json;
}

std::string json_report(const Verification& verification) {
  return to_json(verification).dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace twinrun
