// Writes a graph as ONNX, for code that must not see protobuf.
#pragma once

#include <filesystem>
#include <limits>

#include "runtime/graph/graph.h"
#include "serializer/overwriting.h"

namespace twinrun {

/// Protobuf reads no more than this many bytes, in any form.
inline constexpr size_t kLargestMessage = std::numeric_limits<int>::max();

/// `recent` is the lowest from 22 to 26 that has all the nodes. Where one wish cannot be met, the other is.
/// Another runtime's optimizer and kernels go by the opset, so only `as_loaded` is sure to show the same faults.
enum class OpsetChoice : uint8_t { recent, as_loaded };

/// Writes in the form that the extension names. Names are made unique. A model of more than
/// `external_above` bytes keeps its weights in `file` + ".data". After any failure, `file` is the old model
/// or the new one, each with its own weights. `sources` are not overwritten, unless `file` is their model.
/// Throws ModelError, naming the node, for one that none of those opsets has with the same meaning.
void save_graph(const Graph& graph, const std::filesystem::path& file, size_t external_above = kLargestMessage,
                OpsetChoice opsets = OpsetChoice::recent, const ModelFiles& sources = {});

/// The same in memory, with the opsets as loaded.
std::string serialize_graph(const Graph& graph);

}  // namespace twinrun
