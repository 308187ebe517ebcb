// For expansions of operators whose images have their channels on the last axis.
#pragma once

#include "runtime/graph/expansion.h"

namespace twinrun {

/// From [N, ..., C] to [N, C, ...], and back. The rank need not be known ahead of a run.
Wire* to_channels_first(Expansion& e, Wire* x);
Wire* to_channels_last(Expansion& e, Wire* x);

}  // namespace twinrun
