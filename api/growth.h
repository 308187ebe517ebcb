#pragma once

#include "runtime/graph/graph.h"

namespace twinrun {

/// If the output is a Concat of the input and one more value, this makes both hold the axis of that Concat first, so
/// that the new part can be appended in place. Returns the permutation from the model's order to theirs; or nothing.
Shape grow_in_place(Graph& graph, size_t input, size_t output);

}  // namespace twinrun
