#pragma once

#include "backends/cpu/finishing.h"
#include "backends/cpu/narrow/word_product.h"

namespace twinrun::cpu {

/// All that a NarrowConv or NarrowMatMul does to its sums.
class NarrowFinishing {
 public:
  NarrowFinishing(const PrepareContext& c, int64_t columns);

  size_t scratch_bytes() const { return 3 * width_ * sizeof(float); }
  int overwritable_input() const { return overwritable_; }

  /// For one run.
  class Taker final : public SumsTaker {
   public:
    Taker(const NarrowFinishing& finishing, const RunContext& r, float* scratch, simd::ClippingMeter& clipping);
    std::optional<simd::NarrowFinish> finish_for(const simd::Sums& sums, int64_t top, int64_t left) const override;
    void take(const simd::Sums& sums, int64_t top, int64_t left) const override;

   private:
    /// Folds the result's scale into the other factors and the bounds.
    void count_in_steps(std::span<float> scale, std::span<float> bias, std::span<const float> factor);

    simd::NarrowFinish finish_;
    std::optional<simd::UnaryFunction> activation_;
  };

  void after_kernel(const RunContext& r) const { floats_.after_kernel(r); }

 private:
  int64_t columns_, width_;
  bool adds_bytes_, is_calibrated_;
  /// The addends in float32, and the activation.
  Finishing floats_;
  simd::NarrowFinish finish_;
  int overwritable_ = -1;
};

}  // namespace twinrun::cpu
