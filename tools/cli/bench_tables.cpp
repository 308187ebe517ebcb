// The results of `bench`, for people.
#include <algorithm>
#include <set>

#include "tools/cli/bench_report.h"

namespace twinrun::cli {
namespace {

std::string label_of(const BenchRow& row) {
  return row.shapes().empty() ? row.model : message("{} ({})", row.model, row.shapes());
}

void print_profile(const BenchRow& row) {
  const auto rate = [](double flops, double ms) { return flops > 0 ? rounded(flops / ms / 1e6) : ""; };
  const Profile& profile = row.result.profile;
  Table steps{">ms", ">GFLOP/s", "operator", "kernel", "result", "nodes"};
  for (const StepProfile& p : profile.steps)
    steps.add({rounded(p.ms), rate(p.flops, p.ms), p.step.op, p.step.kernel, p.result, abridged(p.step.nodes)});
  Table operators{">ms", ">%", ">GFLOP/s", ">steps", "operator", "kernel"};
  const double total_ms = profile.ms();
  for (const OperatorProfile& p : profile.by_operator()) {
    operators.add(
        {rounded(p.ms), rounded(100 * p.ms / total_ms), rate(p.flops, p.ms), to_text(p.steps), p.op, p.kernel});
  }
  print_line();
  print_line(message("{} on {}:", label_of(row), row.backend));
  print(steps);
  print_line();
  print(operators);
  if (const std::optional<Traffic>& traffic = profile.traffic) {
    const auto megabytes = [](int64_t bytes) { return rounded(static_cast<double>(bytes) / 1e6); };
    Table moved{"in one run", ">count", ">MB"};
    moved.add({"launches", to_text(traffic->launches), megabytes(traffic->device_bytes)});
    moved.add({"uploads", to_text(traffic->uploads), megabytes(traffic->uploaded_bytes)});
    moved.add({"downloads", to_text(traffic->downloads), megabytes(traffic->downloaded_bytes)});
    moved.add({"waits", to_text(traffic->waits), ""});
    moved.add({"allocations", to_text(traffic->allocations), ""});
    print_line();
    print(moved);
  }
  if (profile.serial_share < 1)
    print_line(message("One thread works alone for {}% of that time.", rounded(100 * profile.serial_share)));
}

std::string verdict_of(const BenchRow& row) {
  std::vector<std::string> parts;
  if (row.concurrency > 1)
    parts.push_back(message("{} runs/s from {} callers", rounded(row.result.runs_per_second), row.concurrency));
  if (row.result.verification) parts.emplace_back(row.result.verification->ok() ? "verified" : "WRONG");
  if (row.change) {
    parts.push_back(message("{}{}x the baseline's time (noise allows {}x)", row.change->is_slowdown() ? "SLOWER: " : "",
                            rounded(row.change->ratio), rounded(row.change->allowed)));
  }
  return join(parts, "; ");
}

Table latency_table(const BenchReport& report) {
  Table table{"model", "backend", ">threads", ">load",      ">first run", ">min", ">median",
              ">p90",  ">p99",    ">GFLOP/s", ">% of peak", ">peak MB",   ""};
  for (const BenchRow& row : report.rows) {
    const BenchmarkResult& r = row.result;
    table.add({label_of(row), row.backend, to_text(r.threads), rounded(r.load_ms), rounded(r.first_run_ms),
               rounded(r.latency_ms.min), rounded(r.latency_ms.median), rounded(r.latency_ms.p90),
               rounded(r.latency_ms.p99), rounded(r.gflops), rounded(100 * r.gflops / r.peak_gflops),
               rounded(r.peak_rss_mb), verdict_of(row)});
  }
  return table;
}

Table token_table(const BenchReport& report) {
  Table table{"model",    "backend", ">threads", ">load", ">first token", ">prompt tokens/s", ">decoded tokens/s",
              ">peak MB", ""};
  for (const BenchRow& row : report.rows) {
    const BenchmarkResult& r = row.result;
    const GenerationSpeed speed = r.generation.value_or(GenerationSpeed{});
    table.add({label_of(row), row.backend, to_text(r.threads), rounded(r.load_ms),
               rounded(speed.time_to_first_token_ms), rounded(speed.prompt_tokens_per_second),
               speed.decode_tokens_per_second ? rounded(*speed.decode_tokens_per_second) : "", rounded(r.peak_rss_mb),
               verdict_of(row)});
  }
  return table;
}

}  // namespace

std::string BenchRow::shapes() const {
  if (result.generation)
    return message("prompt={} generate={}", result.generation->lengths.prompt, result.generation->lengths.generated);
  std::vector<std::string> parts;
  for (size_t i = 0; i < result.input_ports.size(); ++i) {
    const Port& port = result.input_ports[i];
    const bool varies = !port.shape || std::ranges::any_of(*port.shape, [](const Dimension& d) { return d.size < 0; });
    // Inputs of one shape, such as a transformer's, are named once.
    if (varies && (parts.empty() || result.input_shapes[i] != result.input_shapes[i - 1]))
      parts.push_back(message("{}={}", port.name, join(result.input_shapes[i], "x")));
  }
  return join(parts, " ");
}

bool BenchReport::ok() const { return std::ranges::all_of(rows, &BenchRow::ok); }

void print_report(const BenchReport& report) {
  std::set<std::string> labels;
  for (const BenchRow& row : report.rows) {
    if (labels.insert(label_of(row)).second)
      print_generated(row.result.input_ports, {.generated = row.result.generated});
  }
  print(report.rows.front().result.generation ? token_table(report) : latency_table(report));
  print_line("Times are in milliseconds.");
  if (!report.missing.empty())
    print_line(message("Not fetched, so not timed; run `{}`", fetch_command(join(report.missing, " "))));
  for (const BenchRow& row : report.rows) {
    if (const std::optional<Verification>& verification = row.result.verification) {
      for (const OutputReport& output : verification->outputs) {
        if (output.verdict != Verdict::ok)
          print_line(message("{} on {}, {}", label_of(row), row.backend, describe(output)));
      }
      if (verification->first_wrong) std::ranges::for_each(describe(*verification->first_wrong), print_line);
    }
    if (!row.result.profile.steps.empty()) print_profile(row);
  }
}

}  // namespace twinrun::cli
