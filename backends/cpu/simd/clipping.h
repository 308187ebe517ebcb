// How much data loses when it is quantized to a calibrated range of unsigned bytes.
#pragma once

#include <atomic>
#include <cstdint>

namespace twinrun::cpu::simd {

/// Sums the squares of the distances beyond the range, for one tensor, from any number of threads. They are whole
/// numbers of quantization steps, so the verdict does not depend on their order.
class ClippingMeter {
 public:
  /// Takes numbers that are divided by their scale, and not yet rounded or clamped.
  void add(const float* steps, int64_t count, int32_t zero_point);

  /// Whether clipping has cost a tensor of this many elements about as much as rounding does. So it has with a NaN.
  bool is_excessive(int64_t elements) const;

 private:
  std::atomic<double> squares_ = 0;
};

}  // namespace twinrun::cpu::simd
