// The chain rule, one node at a time.
#pragma once

#include "runtime/graph/expansion.h"

namespace twinrun {

/// Adds the nodes that carry `gradient`, that of the first output of `node`, back to one of its inputs.
/// Returns null where the output does not change with that input, and fails for an operator that it does not know.
Wire* add_input_gradient(Expansion& e, const Node& node, int input, Wire* gradient);

/// A tensor of the type and shape of `like`, full of `value`.
Wire* add_filled_like(Expansion& e, Wire* like, double value);

}  // namespace twinrun
