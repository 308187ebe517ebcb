// The operands of a matmul as a backend that has lowered its precision holds them.
#pragma once

#include "ops/common/matmul_error.h"

namespace twinrun {

class LoweredOperands {
 public:
  /// The axes are those that the matmul sums over: one for each channel of the data.
  LoweredOperands(const ErrorContext& c, Bounded given_data, Bounded given_weights, int data_axis, int weights_axis);

  /// Adds the roundings that cannot be told in advance.
  void widen(Factor& data_factor, Factor& weights_factor) const;

  Bounded data, weights;

 private:
  double data_unit_ = 0, weights_unit_ = 0, norm_roundings_ = 0;
  bool is_int16_ = false;
};

/// `x` with independent errors of up to `unit` times the largest of each `block` elements along its last axis.
Bounded rounded_in_blocks(const Bounded& x, int64_t block, double unit);

}  // namespace twinrun
