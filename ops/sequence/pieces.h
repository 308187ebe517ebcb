// Takes tensors apart along an axis, and puts them together.
#pragma once

#include <vector>

#include "runtime/graph/node.h"

namespace twinrun {

/// `count` positions of `axis`, from `start` on.
Tensor range_along(const Tensor& tensor, int axis, int64_t start, int64_t count);
/// One position of `axis`, without that axis.
Tensor slice_along(const Tensor& tensor, int axis, int64_t position);

/// These take at least one piece, and fail in `node`'s name if the pieces do not fit. `axis` may count from the back.
Tensor concatenated(const NodeView& node, const std::vector<Value>& pieces, int64_t axis);
Tensor stacked(const NodeView& node, const std::vector<Value>& pieces, int64_t new_axis);

}  // namespace twinrun
