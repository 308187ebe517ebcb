#pragma once

#include "runtime/core/shape.h"
#include "runtime/graph/shape_context.h"

namespace twinrun {

/// The lanes of Softmax and its relatives. Before opset 13, one lane ran over every axis from `axis` on.
inline AxisSplit softmax_lanes(const ShapeContext& c) {
  const bool flattens = c.opset() < 13;
  const AxisSplit lanes = split_at(c.shape(0), c.axis(c.int_attr("axis", flattens ? 1 : -1), c.rank(0)));
  return flattens ? AxisSplit{lanes.outer, lanes.length * lanes.inner, 1} : lanes;
}

}  // namespace twinrun
