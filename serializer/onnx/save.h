// Writes a graph as ONNX, for code that must not see protobuf.
#pragma once

#include <filesystem>
#include <limits>

#include "runtime/graph/graph.h"

namespace twinrun {

/// Protobuf reads no more than this many bytes, in any form.
inline constexpr size_t kLargestMessage = std::numeric_limits<int>::max();

/// Writes by rename, in the form that the extension names, and at the lowest opset from 22 to 26 that has all the
/// nodes, or else at the older one that they were loaded with. Names are made unique. A model of more than
/// `external_above` bytes keeps its weights in `file` + ".data".
/// Throws ModelError, naming the node, for one that none of those opsets has with the same meaning.
void save_graph(const Graph& graph, const std::filesystem::path& file, size_t external_above = kLargestMessage);

}  // namespace twinrun
