#include "backends/cpu/gemm/clipping_meter.h"

#include <algorithm>
#include <cmath>

namespace twinrun::cpu {

void ClippingMeter::set_scales(std::span<const float> scales) {
  double squares = 0;
  for (const double scale : scales) squares += scale * scale;
  mean_square_scale_ = squares / static_cast<double>(scales.size());
}

void ClippingMeter::add(const float* steps, const float* factors, int64_t count, int32_t zero_point) {
  const auto lowest = static_cast<float>(-zero_point), highest = lowest + 255;
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (steps[i] >= lowest && steps[i] <= highest) continue;
    const double excess = std::nearbyint(steps[i] - std::clamp(steps[i], lowest, highest));
    const double factor = factors[i], weight = std::nearbyint(1 / (factor * factor * mean_square_scale_));
    squares += excess * excess * std::max(1.0, weight);
  }
  squares_.fetch_add(squares, std::memory_order_relaxed);
}

bool ClippingMeter::is_excessive(int64_t elements) const {
  // Rounding has a mean square of 1/12, for the weights as for the data. A tuned model has a fifth of its squared
  // budget to spare.
  constexpr double kMostMeanSquare = 1.0 / 32;
  return std::isnan(squares_.load()) || squares_ > kMostMeanSquare * static_cast<double>(elements);
}

}  // namespace twinrun::cpu
