#include "tools/bench/statistics.h"

#include <algorithm>
#include <cmath>

namespace twinrun {
namespace {

constexpr size_t kParts = 9;
/// Makes a median absolute deviation estimate the standard deviation of a normal distribution.
constexpr double kDeviationsPerMad = 1.4826;
constexpr double kAllowedDeviations = 3;
/// Two processes of one program differ by this much through the placement of their memory alone.
constexpr double kLeastAllowedShare = 0.05;

double median_of(std::span<const double> samples) { return latency_of({samples.begin(), samples.end()}).median; }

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

double noise_of(std::span<const double> samples) {
  std::vector<double> medians(std::min(kParts, samples.size()));
  for (size_t part = 0; part < medians.size(); ++part) {
    const size_t first = samples.size() * part / medians.size(), last = samples.size() * (part + 1) / medians.size();
    medians[part] = median_of(samples.subspan(first, last - first));
  }
  const double centre = median_of(medians);
  for (double& median : medians) median = std::abs(median - centre);
  return kDeviationsPerMad * median_of(medians) / centre;
}

Change change_between(double old_median, double old_noise, double new_median, double new_noise) {
  return {new_median / old_median,
          1 + std::max(kLeastAllowedShare, kAllowedDeviations * std::hypot(old_noise, new_noise))};
}

}  // namespace twinrun
