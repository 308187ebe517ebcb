// What the tools may read of a model.
#pragma once

#include <string>
#include <vector>

#include "runtime/graph/graph.h"
#include "serializer/overwriting.h"
#include "twinrun/model.h"

namespace twinrun {

/// As loaded, before any rewrite.
const Graph& graph_of(const Model& model);
const ModelFiles& files_of(const Model& model);
/// The initializers that `LoadOptions` has made inputs.
const std::vector<std::string>& overridden_inputs_of(const Model& model);

}  // namespace twinrun
