// What a KernelRequest says of a node, beyond the node itself.
#pragma once

#include "runtime/execution/backend.h"
#include "runtime/execution/compile_hooks.h"
#include "runtime/graph/shape_work.h"
#include "twinrun/session.h"

namespace twinrun {

RequestTerms terms_for(const Node& node, const SessionOptions& options, const CompileHooks& hooks,
                       const ShapeWork& shape_work);

}  // namespace twinrun
