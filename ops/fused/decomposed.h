#pragma once

#include "runtime/graph/expansion.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

/// Adds an operator of Twinrun's own domain, whose reference is its decomposition, run node by node.
void add_decomposed(OpRegistry& ops, OpDef def, Wire* (*decompose)(Expansion&));

}  // namespace twinrun
