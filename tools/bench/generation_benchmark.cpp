// Times a language model on a prompt and on the tokens after it.
#include "api/peak.h"
#include "api/session_access.h"
#include "runtime/core/machine.h"
#include "runtime/core/stopwatch.h"
#include "tools/bench/benchmark.h"
#include "tools/verify/generation_check.h"

namespace twinrun {
namespace {

struct GenerationTimes {
  std::vector<double> prompt_ms, token_ms, tokens_per_second;
};

void time_sequence(Generation generation, int64_t tokens, GenerationTimes& times) {
  const auto timed_step = [&] {
    const Stopwatch running;
    generation.step();
    return running.ms();
  };
  times.prompt_ms.push_back(timed_step());
  double total_ms = 0;
  for (int64_t token = 0; token < tokens; ++token) total_ms += times.token_ms.emplace_back(timed_step());
  if (tokens > 0) times.tokens_per_second.push_back(1000 * static_cast<double>(tokens) / total_ms);
}

/// Of decoding, or of the prompt if nothing follows it.
Profile profile_generation(Generation generation, int64_t tokens) {
  if (tokens > 0) generation.step();
  const auto run = [&](StepObserver* observer) {
    generation.step([&](StatefulSession& session, const Inputs& inputs) {
      return run_session(session, inputs, {.observer = observer, .takes_any_plan = true});
    });
  };
  return profile(run, std::max<int64_t>(tokens, 1));
}

Traffic traffic_of_last_step(Generation generation, int64_t tokens) {
  for (int64_t step = 0; step < tokens; ++step) generation.step();
  return traffic_of([&] { generation.step(); });
}

}  // namespace

void time_generation(const std::filesystem::path& model_file, const BenchmarkOptions& options,
                     BenchmarkResult& result) {
  constexpr double kBudgetMs = 2000;
  if (options.concurrency > 1) throw UsageError("--prompt times one sequence, so it takes no --concurrency");
  const auto [prompt_tokens, tokens] = options.lengths;
  SessionOptions settings = options.session;
  settings.threads = result.threads;
  const Stopwatch loading;
  Model model = Model::load(model_file, options.load);
  const DecoderPorts ports(model);
  const Prompt prompt(model, ports, options.inputs, prompt_tokens);
  result.input_ports = model.inputs();
  result.generated = prompt.generated;
  StatefulSession session(std::move(model), ports.bindings, settings);
  result.load_ms = loading.ms();

  GenerationTimes times;
  time_sequence({session, ports, prompt}, std::min<int64_t>(tokens, 1), times);
  result.first_run_ms = times.prompt_ms.front();
  times = {};
  const Stopwatch clock;
  double done = 0;
  while (done < 1) {
    time_sequence({session, ports, prompt}, tokens, times);
    ++result.runs;
    done = options.runs > 0 ? static_cast<double>(result.runs) / options.runs : clock.ms() / kBudgetMs;
    options.progress(done);
  }
  result.runs_per_second = 1000 * result.runs / clock.ms();
  result.peak_rss_mb = peak_memory_mb();
  const double prompt_ms = latency_of(times.prompt_ms).median;
  GenerationSpeed& speed =
      result.generation.emplace(options.lengths, prompt_ms, 1000 * static_cast<double>(prompt_tokens) / prompt_ms);
  if (tokens > 0) speed.decode_tokens_per_second = latency_of(times.tokens_per_second).median;
  result.latency_ms = latency_of(tokens > 0 ? times.token_ms : times.prompt_ms);
  result.noise = noise_of(tokens > 0 ? times.token_ms : times.prompt_ms);

  Profile steps = profile_generation({session, ports, prompt}, options.profile ? tokens : std::min<int64_t>(tokens, 1));
  result.gflops = steps.flops() / result.latency_ms.median / 1e6;
  result.peak_gflops = measure_peak_gflops(std::min(settings.threads, available_cores()));
  if (options.profile) result.profile = std::move(steps);
  if (result.profile.uses_device) result.profile.traffic = traffic_of_last_step({session, ports, prompt}, tokens);
  if (!options.verify) return;
  std::vector<Verification> runs;
  const VerifyOptions checking{.session = settings, .tolerance = options.tolerance, .steps = options.verifies_steps};
  for (auto& [name, run] : verify_generation(Model::load(model_file, options.load), ports, prompt, tokens, checking,
                                             [](std::string_view, double) {}))
    runs.push_back(std::move(run));
  result.verification = worst_of(runs);
}

}  // namespace twinrun
