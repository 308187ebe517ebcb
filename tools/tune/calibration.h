// Finds the scales with which each layer's data is quantized to int8.
#pragma once

#include <map>
#include <set>
#include <span>

#include "runtime/graph/precisions.h"
#include "twinrun/session.h"

namespace twinrun {

/// `session` is in float32, keeps its weights, and has a step for each layer. The result has those of `layers`, by
/// their source's id, that have stored weights and finite data.
std::map<int, LayerPrecision> calibrate(const Session& session, const std::set<int>& layers,
                                        std::span<const std::vector<Value>> samples);

}  // namespace twinrun
