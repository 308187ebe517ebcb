// How much data loses when it is quantized to a calibrated range of unsigned bytes.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

namespace twinrun::cpu {

/// Sums the squares of the distances beyond the range, for one tensor, from any number of threads. They are whole
/// numbers of quantization steps, so the verdict does not depend on their order.
class ClippingMeter {
 public:
  /// Takes the scales of all channels.
  void set_scales(std::span<const float> scales);
  /// Takes numbers that are multiplied by `factors`, the inverses of their scales, and not yet rounded or clamped. A
  /// step of a channel with a large scale counts for more, as it does in the layer's result.
  void add(const float* steps, const float* factors, int64_t count, int32_t zero_point);

  /// Whether clipping has cost a tensor of this many elements about as much as rounding does. So it has with a NaN.
  bool is_excessive(int64_t elements) const;

 private:
  double mean_square_scale_ = 1;
  std::atomic<double> squares_ = 0;
};

}  // namespace twinrun::cpu
