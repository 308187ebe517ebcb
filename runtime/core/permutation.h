#pragma once

#include "twinrun/tensor.h"

namespace twinrun {

/// The permutation of axes that undoes this one.
inline Shape inverse_of(const Shape& permutation) {
  Shape inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return inverse;
}

}  // namespace twinrun
