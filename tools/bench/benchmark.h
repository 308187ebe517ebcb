// Times a model on one backend.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/bench/profile.h"
#include "tools/bench/statistics.h"
#include "tools/generation/generation.h"
#include "twinrun/verify.h"

namespace twinrun {

struct BenchmarkOptions {
  LoadOptions load;
  SessionOptions session;
  InputSources inputs;
  /// With a prompt, the model generates. A run is then the prompt and all the tokens after it.
  GenerationLengths lengths;
  /// For each caller. 0 runs for about a second, and at least five times.
  int runs = 0;
  /// How many threads call the one session at once. Unless `session.threads` is set, they share the cores.
  int concurrency = 1;
  bool profile = false;
  /// Compares the outputs of the session that was timed with the interpreter's.
  bool verify = false;
  bool verifies_steps = false;
  ToleranceOverride tolerance;
  /// Told between runs what share of them is done.
  std::function<void(double)> progress = [](double) {};
};

/// Each is the median over the runs.
struct GenerationSpeed {
  GenerationLengths lengths;
  double time_to_first_token_ms = 0, prompt_tokens_per_second = 0;
  /// Absent where no token follows the prompt's own.
  std::optional<double> decode_tokens_per_second;
};

/// Times are in milliseconds. Where a model decodes, its latency, arithmetic and profile are those of one token.
struct BenchmarkResult {
  std::vector<Port> input_ports, output_ports;
  /// As `InputSet::generated`.
  std::vector<std::string> generated;
  std::vector<Shape> input_shapes;
  int threads = 0;
  int runs = 0;
  double load_ms = 0;  ///< Load and compile.
  double first_run_ms = 0;
  Latency latency_ms{};
  double noise = 0;
  double runs_per_second = 0;
  /// The arithmetic that the plan does each second, in billions; and what the cores in use could do.
  double gflops = 0;
  double peak_gflops = 0;
  double peak_rss_mb = 0;
  Profile profile;
  std::optional<GenerationSpeed> generation;
  std::optional<Verification> verification;
};

/// The most that this process has held.
double peak_memory_mb();
/// So that a model is not charged for the one that was timed before it.
void reset_peak_memory();

BenchmarkResult benchmark(const std::filesystem::path& model_file, const BenchmarkOptions& options);
/// What `benchmark` does for options with a prompt. `result` has its threads.
void time_generation(const std::filesystem::path& model_file, const BenchmarkOptions& options, BenchmarkResult& result);

}  // namespace twinrun
