// Lets an expansion refuse sizes that the nodes it writes would accept with another meaning.
#pragma once

#include <string>

#include "runtime/graph/expansion.h"

namespace twinrun {

/// Whether `a` and `b` are equally long on this axis in every run.
bool are_equally_long(const Wire* a, const Wire* b, int axis);

/// `x`, which must have this rank and `length` elements on its last axis. Later nodes would broadcast or pad it.
Wire* with_length(Expansion& e, Wire* x, int rank, Wire* length);

/// `value`, once every element of `condition` has been seen to be true. Otherwise the node fails with `reason`.
Wire* checked(Expansion& e, Wire* value, Wire* condition, std::string reason);

}  // namespace twinrun
