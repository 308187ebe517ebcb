#pragma once

#include "twinrun/verify.h"

namespace twinrun {

/// As `dump`, in one run of `session`, which also fills `outputs`.
std::vector<DumpedValue> run_and_dump(const Model& model, const Session& session, std::span<const Value> inputs,
                                      std::span<Value> outputs, const std::vector<std::string>& patterns);

}  // namespace twinrun
