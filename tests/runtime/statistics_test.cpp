#include "tools/bench/statistics.h"

#include <gtest/gtest.h>

#include <random>

namespace twinrun {
namespace {

/// Timings as a quiet machine gives them: a floor, jitter above it, and now and then an interruption.
std::vector<double> timings(double floor, uint64_t seed) {
  std::mt19937_64 engine(seed);
  std::exponential_distribution<double> jitter(30);
  std::vector<double> samples(200);
  for (double& sample : samples) sample = floor * (1 + jitter(engine)) * (engine() % 20 == 0 ? 3 : 1);
  return samples;
}

bool is_slowdown(const std::vector<double>& before, const std::vector<double>& after) {
  return change_between(latency_of(before).median, noise_of(before), latency_of(after).median, noise_of(after))
      .is_slowdown();
}

TEST(Statistics, PercentilesAreNumpys) {
  // numpy.percentile([1, 2, 4, 8], [50, 90, 99])
  const Latency latency = latency_of({8, 1, 4, 2});
  EXPECT_EQ(latency.min, 1);
  EXPECT_DOUBLE_EQ(latency.median, 3);
  EXPECT_DOUBLE_EQ(latency.p90, 6.8);
  EXPECT_DOUBLE_EQ(latency.p99, 7.88);
}

TEST(Statistics, AFifthSlowerIsToldFromNoise) {
  for (uint64_t seed = 0; seed < 100; seed += 2) {
    EXPECT_TRUE(is_slowdown(timings(10, seed), timings(12, seed + 1)));
    EXPECT_FALSE(is_slowdown(timings(10, seed), timings(10, seed + 1)));
  }
}

TEST(Statistics, ADriftingMachineWidensWhatIsAllowed) {
  std::vector<double> drifting = timings(10, 0);
  for (size_t i = 0; i < drifting.size(); ++i) drifting[i] *= 0.8 + 0.004 * static_cast<double>(i);
  EXPECT_FALSE(is_slowdown(timings(10, 1), drifting));
}

}  // namespace
}  // namespace twinrun
