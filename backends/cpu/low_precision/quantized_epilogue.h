#pragma once

#include <span>

#include "backends/cpu/gemm/epilogue_plan.h"

namespace twinrun::cpu {

/// Makes the Epilogue of a LowPrecisionConv or LowPrecisionMatMul.
class QuantizedEpiloguePlan {
 public:
  /// `width` is the columns in whole vectors.
  QuantizedEpiloguePlan(const PrepareContext& c, int64_t columns, int64_t width);

  size_t scratch_bytes() const { return 3 * width_ * sizeof(float); }
  int overwritable_input() const { return overwritable_; }

  Epilogue for_run(const RunContext& r, float* scratch, ClippingMeter& clipping) const;
  void after_kernel(const RunContext& r) const { floats_.after_kernel(r); }

 private:
  int64_t columns_, width_;
  bool has_integers_, adds_bytes_, is_calibrated_;
  /// The addends in float32, and the activation.
  EpiloguePlan floats_;
  Epilogue::ByteAddend byte_addend_;
  int32_t result_zero_;
  int overwritable_ = -1;
};

}  // namespace twinrun::cpu
