#include "tools/bench/benchmark.h"

#include <algorithm>
#include <fstream>
#include <future>

#include "api/independent_dims.h"
#include "api/peak.h"
#include "runtime/core/heap.h"
#include "runtime/core/machine.h"
#include "runtime/core/stopwatch.h"
#include "tools/verify/examiner.h"

namespace twinrun {
namespace {

constexpr double kWarmUpMs = 100;
constexpr double kDefaultBudgetMs = 1000;
constexpr int kLeastRuns = 5;
constexpr int kMostProfiledRuns = 100;

std::vector<Value> run_once(const Session& session, std::span<const Value> inputs) {
  std::vector<Value> outputs(session.outputs().size());
  session.run(inputs, outputs);
  return outputs;
}

/// Outputs are allocated and freed in every run, as they are for most callers.
double timed_run(const Session& session, std::span<const Value> inputs) {
  const Stopwatch running;
  run_once(session, inputs);
  return running.ms();
}

struct Samples {
  std::vector<double> ms;
  double start_ms, end_ms;
};

Samples sample(const Session& session, std::span<const Value> inputs, int runs, const Stopwatch& clock,
               const std::function<void(double)>& progress) {
  for (const Stopwatch warming; warming.ms() < kWarmUpMs;) timed_run(session, inputs);
  Samples samples{.start_ms = clock.ms()};
  double done = 0;
  while (done < 1) {
    samples.ms.push_back(timed_run(session, inputs));
    samples.end_ms = clock.ms();
    const auto count = static_cast<double>(samples.ms.size());
    done =
        runs > 0 ? count / runs : std::min(count / kLeastRuns, (samples.end_ms - samples.start_ms) / kDefaultBudgetMs);
    progress(done);
  }
  return samples;
}

void time_steady_state(const Session& session, std::span<const Value> inputs, const BenchmarkOptions& options,
                       BenchmarkResult& result) {
  const Stopwatch clock;
  std::vector<std::future<Samples>> others;
  for (int caller = 1; caller < options.concurrency; ++caller) {
    others.push_back(
        std::async(std::launch::async, [&] { return sample(session, inputs, options.runs, clock, [](double) {}); }));
  }
  Samples all = sample(session, inputs, options.runs, clock, options.progress);
  for (std::future<Samples>& other : others) {
    const Samples own = other.get();
    all.ms.insert(all.ms.end(), own.ms.begin(), own.ms.end());
    all.start_ms = std::min(all.start_ms, own.start_ms);
    all.end_ms = std::max(all.end_ms, own.end_ms);
  }
  result.runs = static_cast<int>(all.ms.size());
  result.latency_ms = latency_of(all.ms);
  result.noise = noise_of(all.ms);
  result.runs_per_second = 1000 * result.runs / (all.end_ms - all.start_ms);
}

}  // namespace

double peak_memory_mb() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kilobytes = 0; word == "VmHWM:" && status >> kilobytes) return kilobytes / 1024;
  }
  return 0;
}

void reset_peak_memory() {
  trim_heap();
  std::ofstream("/proc/self/clear_refs") << "5";
}

BenchmarkResult benchmark(const std::filesystem::path& model_file, const BenchmarkOptions& options) {
  SessionOptions settings = options.session;
  if (settings.threads == 0) settings.threads = std::max(1, available_cores() / options.concurrency);
  BenchmarkResult result{.threads = settings.threads};

  reset_peak_memory();
  if (options.lengths.prompt > 0) {
    time_generation(model_file, options, result);
    return result;
  }
  const Stopwatch loading;
  Model model = Model::load(model_file, options.load);
  result.load_ms = loading.ms();
  const InputSet inputs = gather_inputs(model, options.inputs);
  const Stopwatch compiling;
  model = model_for_inputs(std::move(model), inputs.values);
  const Session session(std::move(model), settings);
  result.load_ms += compiling.ms();

  // The first run is the one that is verified, since only then do random operators draw as a new session's do.
  const Stopwatch first_run;
  std::vector<Value> outputs = naming_picked_shapes(inputs, [&] { return run_once(session, inputs.values); });
  result.first_run_ms = first_run.ms();
  if (!options.verify) outputs.clear();
  time_steady_state(session, inputs.values, options, result);
  result.peak_rss_mb = peak_memory_mb();

  Profile steps = profile(session, inputs.values, options.profile ? std::min(result.runs, kMostProfiledRuns) : 1);
  const double runs_per_ms = options.concurrency > 1 ? result.runs_per_second / 1000 : 1 / result.latency_ms.median;
  result.gflops = steps.flops() * runs_per_ms / 1e6;
  result.peak_gflops = measure_peak_gflops(std::min(settings.threads * options.concurrency, available_cores()));
  if (options.profile) result.profile = std::move(steps);
  if (result.profile.uses_device) result.profile.traffic = traffic_of([&] { run_once(session, inputs.values); });
  // The model is read again, because holding it would have counted towards the peak memory.
  if (options.verify) {
    const Examiner examiner(model_for_inputs(Model::load(model_file, options.load), inputs.values),
                            {.session = settings, .tolerance = options.tolerance, .steps = options.verifies_steps});
    result.verification = examiner.judge(inputs.values, outputs).verification;
  }

  result.input_ports = session.inputs();
  result.output_ports = session.outputs();
  result.generated = inputs.generated;
  for (const Value& input : inputs.values)
    result.input_shapes.push_back(input.is_tensor() ? input.tensor().shape() : Shape{});
  return result;
}

}  // namespace twinrun
