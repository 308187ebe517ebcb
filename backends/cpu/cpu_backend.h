#pragma once

#include <memory>

#include "runtime/execution/backend.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

std::shared_ptr<const Backend> make_cpu_backend();

/// The names of the algorithms for an operator of the standard's domains; empty if there is none.
std::vector<std::string> cpu_algorithms(std::string_view op);

namespace cpu {
/// Adds the operators that only this backend's rewrites make. CMake writes its body.
void add_all_own_ops(OpRegistry& ops);
}  // namespace cpu

}  // namespace twinrun
