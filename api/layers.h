// The layers of a loaded model, to which a settings file gives precisions.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"
#include "serializer/settings_file.h"

namespace twinrun {

/// The model's own Conv, MatMul and Gemm nodes, outside its subgraphs.
std::vector<const Node*> layers_of(const Graph& model);

/// Of the inputs' names, the operators, and the layers' names and stored weights. Stored files hold it, so it must not
/// change from one release to the next.
std::string fingerprint_of(const Graph& model);

/// Throws UsageError if the settings, which came from `file`, were made for another model.
std::map<int, LayerPrecision> layer_precisions(const Graph& model, const Settings& settings,
                                               const std::filesystem::path& file);

}  // namespace twinrun
