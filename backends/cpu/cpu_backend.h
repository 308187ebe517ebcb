#pragma once

#include <memory>

#include "runtime/execution/backend.h"

namespace twinrun {

std::shared_ptr<const Backend> make_cpu_backend();

/// The names of the algorithms for an operator of the standard's domains; empty if there is none.
std::vector<std::string> cpu_algorithms(std::string_view op);

}  // namespace twinrun
