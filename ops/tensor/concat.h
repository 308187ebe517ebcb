#pragma once

#include "runtime/graph/node.h"

namespace twinrun {

/// The axis had a default until opset 4.
inline int concat_axis(const NodeView& concat, int rank) {
  return concat.axis(concat.opset() < 4 ? concat.int_attr("axis", 1) : concat.int_attr("axis"), rank);
}

}  // namespace twinrun
