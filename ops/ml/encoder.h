#pragma once

#include "runtime/graph/node.h"

namespace twinrun {

/// What a LabelEncoder or a CategoryMapper gives for each key, and for any other.
struct Translation {
  Tensor keys, values, fallback;
};
Translation translation_of(const NodeView& node, DType input);

}  // namespace twinrun
