// Finds a fault inside a Partition, whose values cannot be watched. The backend is given ever fewer of its nodes, with
// all its optimizations on, and the interpreter runs the rest.
#pragma once

#include "tools/verify/step_check.h"

namespace twinrun {

/// For a Partition that gives a wrong result.
Fault cut_down(const Model& model, const SessionOptions& options, std::span<const Value> inputs, const FaultSite& site);

/// For a model on which a backend has failed. Empty unless that is opaque, and the interpreter runs the model.
std::optional<Fault> locate_failure(const Model& model, const SessionOptions& options, std::span<const Value> inputs);

}  // namespace twinrun
