// Sampling between the cells of a tensor, for the reference kernels.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace twinrun {

struct Tap {
  int64_t position;
  double weight;
};
using Taps = std::vector<Tap>;

/// A triangle, or the cubic convolution kernel with the coefficient `a`, widened by `stretch`.
struct Filter {
  bool is_cubic = false;
  double a = -0.75;
  double stretch = 1;

  double weight(double distance) const {
    const double d = std::abs(distance) / stretch;
    if (!is_cubic) return d < 1 ? 1 - d : 0;
    if (d < 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
  }

  /// The cells around a finite coordinate, in or out of bounds. None has the weight 0, so none spreads a NaN in vain.
  Taps taps_around(double x) const {
    const double radius = (is_cubic ? 2 : 1) * stretch;
    Taps taps;
    for (auto i = static_cast<int64_t>(std::floor(x - radius)); static_cast<double>(i) < x + radius; ++i) {
      if (const double w = weight(static_cast<double>(i) - x); w != 0) taps.push_back({i, w});
    }
    return taps;
  }
};

/// Extends taps over the leading axes by one more axis, of length `size`. Cells outside that axis are dropped.
inline Taps with_next_axis(const Taps& leading, const Taps& next, int64_t size) {
  Taps taps;
  for (const Tap& a : leading) {
    for (const Tap& b : next) {
      if (b.position >= 0 && b.position < size) taps.push_back({a.position * size + b.position, a.weight * b.weight});
    }
  }
  return taps;
}

inline double weighted_sum(const Taps& taps, const double* values, int64_t stride = 1) {
  double sum = 0;
  for (const Tap& tap : taps) sum += tap.weight * values[tap.position * stride];
  return sum;
}

}  // namespace twinrun
