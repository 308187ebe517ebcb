#include "tools/tune/layer_times.h"

#include <algorithm>

#include "runtime/core/stopwatch.h"
#include "tools/verify/examiner.h"

namespace twinrun {
namespace {

/// There are at least this many rounds, and more while this much time has not passed.
constexpr int kLeastRounds = 5, kMostRounds = 200;
constexpr double kLeastMs = 500;

template <class Round>
void repeat(const Round& round) {
  const Stopwatch clock;
  for (int done = 0; done < kLeastRounds || (done < kMostRounds && clock.ms() < kLeastMs); ++done) round();
}

class StepTimer final : public TimingObserver {
 public:
  void before(const StepValues& /*values*/) override { clock_ = {}; }
  void after(const StepValues& values) override { ms[values.step().node] += clock_.ms(); }

  std::map<const Node*, double> ms;

 private:
  Stopwatch clock_;
};

}  // namespace

std::map<Arithmetic, std::map<int, double>> time_layers(const std::map<Arithmetic, Session>& sessions,
                                                        const std::set<int>& layers,
                                                        std::span<const std::vector<Value>> samples) {
  std::map<Arithmetic, std::map<const Node*, double>> fastest;
  repeat([&] {
    for (const auto& [arithmetic, session] : sessions) {
      run_afresh(session, samples.back());
      StepTimer timer;
      for (const std::vector<Value>& sample : samples) run_afresh(session, sample, &timer);
      for (const auto& [node, ms] : timer.ms) {
        double& least = fastest[arithmetic].try_emplace(node, ms).first->second;
        least = std::min(least, ms);
      }
    }
  });
  std::map<Arithmetic, std::map<int, double>> times;
  for (const auto& [arithmetic, steps] : fastest) {
    for (const auto& [node, ms] : steps) {
      const auto source =
          std::ranges::find_if(node->sources, [&](const SourceNode& each) { return layers.contains(each.id); });
      if (source != node->sources.end() && node->arithmetic == arithmetic)
        times[arithmetic][source->id] += ms / static_cast<double>(samples.size());
    }
  }
  return times;
}

double speed_ratio(const Session& before, const Session& after, std::span<const std::vector<Value>> samples) {
  const auto time_of = [&](const Session& session) {
    run_afresh(session, samples.back());
    const Stopwatch clock;
    for (const std::vector<Value>& sample : samples) run_afresh(session, sample);
    return clock.ms();
  };
  std::vector<double> ratios;
  repeat([&] {
    const double first = time_of(before);
    ratios.push_back(first / time_of(after));
  });
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

}  // namespace twinrun
