// Times a model on one backend.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/bench/profile.h"
#include "tools/inputs/inputs.h"
#include "twinrun/session.h"

namespace twinrun {

struct BenchmarkOptions {
  LoadOptions load;
  SessionOptions session;
  InputSources inputs;
  /// 0 runs for about a second, and at least five times.
  int runs = 0;
  bool profile = false;
};

struct Latency {
  double min, median, p90, p99;
};

/// Times are in milliseconds.
struct BenchmarkResult {
  std::vector<Port> ports;
  InputSet inputs;
  int threads = 0;
  int runs = 0;
  double load_ms = 0;  ///< Load and compile.
  double first_run_ms = 0;
  Latency latency_ms{};
  /// The model's arithmetic per second at the median latency, in billions.
  double gflops = 0;
  double peak_rss_mb = 0;
  std::vector<StepProfile> profile;
};

BenchmarkResult benchmark(const std::filesystem::path& model_file, const BenchmarkOptions& options);

/// Interpolates between the nearest samples, as NumPy's percentile does.
Latency latency_of(std::vector<double> samples);

}  // namespace twinrun
