#pragma once

#include "runtime/graph/expansion.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

/// Adds an operator of Twinrun's own domain, whose reference is its decomposition, run node by node. Unless `def` names
/// its types, it takes floats.
void add_decomposed(OpRegistry& ops, OpDef def, Wire* (*decompose)(Expansion&));

}  // namespace twinrun
