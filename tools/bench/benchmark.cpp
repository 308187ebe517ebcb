#include "tools/bench/benchmark.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "api/internals.h"
#include "tools/bench/stopwatch.h"

namespace twinrun {
namespace {

constexpr double kWarmUpMs = 100;
constexpr double kDefaultBudgetMs = 1000;
constexpr size_t kLeastRuns = 5;
constexpr size_t kMostProfiledRuns = 100;

/// So that a model is not charged for the one that was timed before it.
void reset_peak_memory() {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
}

double peak_memory_mb() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kilobytes = 0; word == "VmHWM:" && status >> kilobytes) return kilobytes / 1024;
  }
  return 0;
}

}  // namespace

Latency latency_of(std::vector<double> samples) {
  std::ranges::sort(samples);
  const auto percentile = [&](double share) {
    const double place = share * static_cast<double>(samples.size() - 1), below = std::floor(place);
    return std::lerp(samples[static_cast<size_t>(below)], samples[static_cast<size_t>(std::ceil(place))],
                     place - below);
  };
  return {samples.front(), percentile(0.5), percentile(0.9), percentile(0.99)};
}

BenchmarkResult benchmark(const std::filesystem::path& model_file, const BenchmarkOptions& options) {
  reset_peak_memory();
  BenchmarkResult result;
  const Stopwatch loading;
  Model model = Model::load(model_file, options.load);
  result.load_ms = loading.ms();
  result.ports = model.inputs();
  result.inputs = gather_inputs(model, options.inputs);
  const Stopwatch compiling;
  const Session session(std::move(model), options.session);
  result.load_ms += compiling.ms();
  result.threads = Internals::threads(session);

  // Outputs are allocated and freed in every run, as they are for most callers.
  const auto timed_run = [&] {
    const Stopwatch running;
    {
      std::vector<Value> outputs(session.outputs().size());
      session.run(result.inputs.values, outputs);
    }
    return running.ms();
  };
  result.first_run_ms = timed_run();
  for (const Stopwatch warming; warming.ms() < kWarmUpMs;) timed_run();
  std::vector<double> samples;
  const Stopwatch sampling;
  while (options.runs > 0 ? std::ssize(samples) < options.runs
                          : samples.size() < kLeastRuns || sampling.ms() < kDefaultBudgetMs) {
    samples.push_back(timed_run());
  }
  result.runs = static_cast<int>(samples.size());
  result.latency_ms = latency_of(samples);
  result.peak_rss_mb = peak_memory_mb();

  std::vector<StepProfile> steps =
      profile(session, result.inputs.values, options.profile ? std::min(samples.size(), kMostProfiledRuns) : 1);
  result.gflops = total_flops(steps) / result.latency_ms.median / 1e6;
  if (options.profile) result.profile = std::move(steps);
  return result;
}

}  // namespace twinrun
