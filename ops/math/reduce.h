#pragma once

#include <vector>

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// For each axis of a Reduce operator's input, whether it is reduced.
std::vector<bool> reduced_axes(const ShapeContext& c);

}  // namespace twinrun
