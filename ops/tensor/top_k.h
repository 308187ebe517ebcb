#pragma once

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// The results are always sorted. Of equal elements the first wins, -0 equals 0, and NaN is above infinity.
struct TopK {
  int axis;
  int64_t k;
  bool largest;
};

/// Needs the input's rank and the value of k.
inline TopK top_k_of(const ShapeContext& c) {
  return {c.axis(c.int_attr("axis", -1), c.rank(0)), c.opset() < 10 ? c.int_attr("k") : c.int_scalar(1),
          c.flag_attr("largest", true)};
}

}  // namespace twinrun
