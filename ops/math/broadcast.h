// Operators that combine their inputs element by element, after NumPy's broadcast.
#pragma once

#include "ops/common/op.h"

namespace twinrun {

/// Gives output 0 the broadcast of all the inputs' shapes.
void broadcast_shape(ShapeContext& c);

/// An input, repeated to the shape of output 0.
Tensor broadcast_input(const ReferenceContext& c, int input);

/// Before opset 7, a binary operator lined its second input up with the first's `axis`. Adds that older form.
void add_legacy_broadcast(OpRegistry& ops, std::string_view name, TypeSet types);

}  // namespace twinrun
