#pragma once

#include <memory>

#include "runtime/execution/backend.h"

namespace twinrun {

std::shared_ptr<const Backend> make_cpu_backend();

}  // namespace twinrun
