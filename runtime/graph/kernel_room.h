#pragma once

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// Throws if the node's sizes are beyond the limits of memory. A kernel's tables and working space grow with them, and
/// are taken before its outputs are.
void require_room_for_kernel(const ShapeContext& context);

}  // namespace twinrun
