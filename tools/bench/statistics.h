// What a list of timings says.
#pragma once

#include <span>
#include <vector>

namespace twinrun {

struct Latency {
  double min, median, p90, p99;
};

/// Interpolates between the nearest samples, as NumPy's percentile does.
Latency latency_of(std::vector<double> samples);

/// How much the median wanders, as a share of itself: the robust deviation among consecutive parts of the samples.
/// Unlike the spread of single samples, it shows a machine whose speed drifts.
double noise_of(std::span<const double> samples);

struct Change {
  double ratio;    ///< New median over old.
  double allowed;  ///< The ratio up to which noise can explain it.

  bool is_slowdown() const { return ratio > allowed; }
};
Change change_between(double old_median, double old_noise, double new_median, double new_noise);

}  // namespace twinrun
