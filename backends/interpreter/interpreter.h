#pragma once

#include <memory>

#include "runtime/execution/backend.h"

namespace twinrun {

/// The oracle: no rewrites, and every node on its operator's reference kernel.
std::shared_ptr<const Backend> make_interpreter_backend();

}  // namespace twinrun
