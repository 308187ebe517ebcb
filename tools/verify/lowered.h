// What verification allows for in layers whose precision the user has lowered.
#pragma once

#include "runtime/execution/plan.h"

namespace twinrun {

/// The defaults stand for float32.
struct Allowance {
  /// For `Tolerance::rms`.
  double rms = 0;
  /// For `explain`: how far the rounding of its operands can move a sum, in float32's last bits.
  double last_bits = 1;
};

/// For a step against the model's own nodes. Those reach back over the steps whose results the model does not have.
Allowance allowance_of_step(const Node& node);

/// For the outputs of a plan. `max_error` is that of the settings file, or 0.
Allowance allowance_of_outputs(const Plan& plan, double max_error);

}  // namespace twinrun
