// One fast pass over two float32 tensors, which settles nearly every comparison.
#pragma once

#include <optional>

#include "runtime/graph/ball.h"

namespace twinrun {

struct Survey {
  double squares = 0, error_squares = 0;
  /// The same over the expected elements that are no masks, and their number.
  double unmasked_squares = 0, unmasked = 0;
  double largest_error = 0;
  /// The first position that has it.
  int64_t at = 0;
  double different = 0;
  /// The largest error over its radius, and the least radius and error together over their element.
  double share = 0, reach = kOpen;
};

/// Without `radii`, they are 0. Nothing, unless the tensors are of float32 and all their numbers are finite.
std::optional<Survey> survey(const Tensor& expected, const Tensor& got, const Tensor* radii = nullptr);

}  // namespace twinrun
