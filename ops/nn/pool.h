#pragma once

#include "ops/nn/window.h"

namespace twinrun {

/// The window of a pooling node. That of a global one is the whole input.
Window pool_window(const ShapeContext& c);
/// Sets the shape of output 0.
void pool_shape(ShapeContext& c);

}  // namespace twinrun
