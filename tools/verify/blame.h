#pragma once

#include "tools/verify/step_check.h"

namespace twinrun {

/// Names the kernel or the rewrite behind a wrong step, by compiling the model in other ways and checking that step
/// again. `session` was made with `options`.
Fault blame(const Model& model, const Session& session, const SessionOptions& options, std::span<const Value> inputs,
            FaultSite site);

}  // namespace twinrun
