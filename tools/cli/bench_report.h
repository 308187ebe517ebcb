// The results of `bench`, in each form that it writes or reads.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tools/bench/benchmark.h"
#include "tools/cli/output.h"

namespace twinrun::cli {

struct BenchRow {
  std::string model, backend;
  int concurrency = 1;
  BenchmarkResult result;
  /// Absent without a baseline, or where that has no such row.
  std::optional<Change> change;

  /// The shapes of the inputs whose shapes can vary, such as "ids=1x128".
  std::string shapes() const;
  bool ok() const { return (!result.verification || result.verification->ok()) && (!change || !change->is_slowdown()); }
};

struct BenchReport {
  /// The details of `cpu`, which name the processor, and of the backends that were timed.
  std::map<std::string, std::string> machine;
  std::vector<BenchRow> rows;
  /// Zoo models that have not been fetched.
  std::vector<std::string> missing;

  bool ok() const;
};

inline std::string fetch_command(const std::string& models) { return "./dev zoo " + models; }

void print_report(const BenchReport& report);
Json report_json(const BenchReport& report);
std::string report_csv(const BenchReport& report);
/// With a plot and a table of steps for each row, and their errors if they were verified.
std::string report_html(const BenchReport& report);
/// Chrome's trace format, which Perfetto opens: each row's last profiled run, as a process of its own.
std::string report_trace(const BenchReport& report);

/// A document that `report_json` made earlier.
class Baseline {
 public:
  explicit Baseline(const std::filesystem::path& file);
  /// Against the row of the same model, backend, shapes, threads and concurrency.
  std::optional<Change> change_of(const BenchRow& row) const;

 private:
  struct Entry {
    std::string key;
    double median_ms, noise;
  };
  std::vector<Entry> entries_;
};

}  // namespace twinrun::cli
