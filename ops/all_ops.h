#pragma once

#include "runtime/graph/op_registry.h"

namespace twinrun {

/// Calls `add_NAME_ops` for each file `ops/FAMILY/NAME_ops.cpp`. CMake writes its body.
void add_all_ops(OpRegistry& ops);

}  // namespace twinrun
