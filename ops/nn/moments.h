#pragma once

#include <span>

namespace twinrun {

struct Moments {
  double mean = 0;
  double variance = 0;
};

/// The variance is taken around the mean, in a second pass, so that a large offset cannot cancel it.
inline Moments moments_of(std::span<const double> values) {
  Moments moments;
  for (double x : values) moments.mean += x;
  moments.mean /= static_cast<double>(values.size());
  for (double x : values) moments.variance += (x - moments.mean) * (x - moments.mean);
  moments.variance /= static_cast<double>(values.size());
  return moments;
}

}  // namespace twinrun
