// The error rule of the operators that normalize runs of neighbouring elements.
#pragma once

#include "runtime/graph/error_context.h"

namespace twinrun {

struct Normalization {
  int64_t length = 0;
  bool subtracts_mean = true;
  /// Each of their elements serves `per_parameter` of the data's in a row, and they repeat.
  Balls scale, bias;
  int64_t per_parameter = 1;
};

/// Outputs 1 and 2, where the node has them, are the means and the inverse deviations.
void bound_normalization(ErrorContext& c, const Normalization& normalization);

}  // namespace twinrun
