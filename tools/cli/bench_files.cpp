// The results of `bench`, for programs.
#include <nlohmann/json.hpp>

#include "serializer/files.h"
#include "tools/cli/bench_report.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

constexpr int kFormatVersion = 1;

Json machine_json(const BenchReport& report) {
  Json machine{{"twinrun", TWINRUN_VERSION}, {"compiler", __VERSION__}};
  machine.update(Json(report.machine));
  return machine;
}

/// What fits in a line of CSV.
Json figures_json(const BenchRow& row) {
  const BenchmarkResult& r = row.result;
  Json json{{"model", row.model},
            {"backend", row.backend},
            {"shapes", row.shapes()},
            {"threads", r.threads},
            {"concurrency", row.concurrency},
            {"runs", r.runs},
            {"load_ms", r.load_ms},
            {"first_run_ms", r.first_run_ms},
            {"latency_ms",
             {{"min", r.latency_ms.min},
              {"median", r.latency_ms.median},
              {"p90", r.latency_ms.p90},
              {"p99", r.latency_ms.p99}}},
            {"noise", r.noise},
            {"runs_per_second", r.runs_per_second},
            {"gflops", r.gflops},
            {"peak_gflops", r.peak_gflops},
            {"share_of_peak", r.gflops / r.peak_gflops},
            {"peak_rss_mb", r.peak_rss_mb},
            {"verified", nullptr},
            {"baseline_ratio", nullptr},
            {"baseline_allowed", nullptr},
            {"ok", row.ok()}};
  if (const std::optional<GenerationSpeed>& speed = r.generation) {
    json.update({{"prompt_tokens", speed->lengths.prompt},
                 {"generated_tokens", speed->lengths.generated},
                 {"time_to_first_token_ms", speed->time_to_first_token_ms},
                 {"prompt_tokens_per_second", speed->prompt_tokens_per_second},
                 {"decode_tokens_per_second", nullptr}});
    if (speed->decode_tokens_per_second) json["decode_tokens_per_second"] = *speed->decode_tokens_per_second;
  }
  if (r.verification) json["verified"] = r.verification->ok();
  if (row.change) json.update({{"baseline_ratio", row.change->ratio}, {"baseline_allowed", row.change->allowed}});
  return json;
}

void add_profile(const Profile& profile, Json& json) {
  json["serial_share"] = profile.serial_share;
  if (const std::optional<Traffic>& traffic = profile.traffic) {
    json.update({{"launches", traffic->launches},
                 {"device_bytes", traffic->device_bytes},
                 {"uploads", traffic->uploads},
                 {"uploaded_bytes", traffic->uploaded_bytes},
                 {"downloads", traffic->downloads},
                 {"downloaded_bytes", traffic->downloaded_bytes},
                 {"waits", traffic->waits},
                 {"allocations", traffic->allocations}});
  }
  for (const StepProfile& step : profile.steps) {
    json["profile"].push_back(to_json(step.step));
    json["profile"].back().update({{"result", step.result}, {"ms", step.ms}, {"flops", step.flops}});
  }
  for (const OperatorProfile& p : profile.by_operator()) {
    json["operators"].push_back(
        {{"op", p.op}, {"kernel", p.kernel}, {"steps", p.steps}, {"ms", p.ms}, {"flops", p.flops}});
  }
}

std::string csv_cell(const Json& value) {
  if (value.is_string()) return csv_text(value.get<std::string>());
  return value.is_null() ? "" : value.dump();
}

std::string key_of(const Json& row) {
  return Json::array({row.at("model"), row.at("backend"), row.at("shapes"), row.at("threads"), row.at("concurrency")})
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

Json report_json(const BenchReport& report) {
  Json json{{"format_version", kFormatVersion},
            {"ok", report.ok()},
            {"machine", machine_json(report)},
            {"results", Json::array()},
            {"missing", Json::array()}};
  for (const BenchRow& row : report.rows) {
    Json& result = json["results"].emplace_back(figures_json(row));
    result["generated_inputs"] = generated_json(row.result.input_ports, {.generated = row.result.generated});
    add_profile(row.result.profile, result);
  }
  for (const std::string& model : report.missing)
    json["missing"].push_back({{"model", model}, {"fetch", fetch_command(model)}});
  return json;
}

std::string report_csv(const BenchReport& report) {
  std::string text;
  for (const BenchRow& row : report.rows) {
    Json figures = figures_json(row);
    figures.update(machine_json(report));
    const Json flat = figures.flatten();
    std::vector<std::string> headings, cells;
    for (const auto& [pointer, value] : flat.items()) {
      headings.push_back(join(split(pointer, '/'), "_"));
      cells.push_back(csv_cell(value));
    }
    if (text.empty()) text = join(headings, ",") + "\r\n";
    text += join(cells, ",") + "\r\n";
  }
  return text;
}

std::string report_trace(const BenchReport& report) {
  Json events = Json::array();
  int process = 0;
  for (const BenchRow& row : report.rows) {
    const std::string name = message("{} {} on {}", row.model, row.shapes(), row.backend);
    events.push_back({{"ph", "M"}, {"name", "process_name"}, {"pid", ++process}, {"args", {{"name", name}}}});
    for (const StepEvent& event : row.result.profile.last_run) {
      const StepProfile& step = row.result.profile.steps[event.step];
      events.push_back({{"ph", "X"},
                        {"name", step.step.op},
                        {"cat", step.step.kernel},
                        {"pid", process},
                        {"tid", process},
                        {"ts", 1000 * event.start_ms},
                        {"dur", 1000 * event.ms},
                        {"args", to_json(step.step)}});
    }
  }
  return Json{{"traceEvents", events}}.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Baseline::Baseline(const std::filesystem::path& file) {
  const FileBytes bytes = read_file(file);
  const auto refuse = [&](std::string_view reason) {
    return FileError(message("'{}' is not a baseline as `twinrun bench --json` writes it: {}", file.string(), reason));
  };
  try {
    const Json saved = Json::parse(bytes.text());
    if (saved.at("format_version") != kFormatVersion)
      throw refuse(message("its format_version is {}, not {}", saved.at("format_version").dump(), kFormatVersion));
    for (const Json& row : saved.at("results")) {
      entries_.push_back({key_of(row), row.at("latency_ms").at("median"), row.at("noise")});
      if (entries_.back().median_ms <= 0) throw refuse("a median is not positive");
    }
  } catch (const Json::exception& error) {
    throw refuse(error.what());
  }
}

std::optional<Change> Baseline::change_of(const BenchRow& row) const {
  const auto found = std::ranges::find(entries_, key_of(figures_json(row)), &Entry::key);
  if (found == entries_.end()) return std::nullopt;
  return change_between(found->median_ms, found->noise, row.result.latency_ms.median, row.result.noise);
}

}  // namespace twinrun::cli
