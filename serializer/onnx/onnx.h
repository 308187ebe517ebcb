// The ONNX format, for code that must not see protobuf.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"
#include "serializer/overwriting.h"
#include "twinrun/model.h"

namespace twinrun {

Port to_port(std::string name, const Type& type);

/// A model as it was parsed, with its weights.
struct ModelSource;

struct LoadedModel {
  Graph graph;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The inputs that have a stored value which the caller chose to override.
  std::vector<std::string> overridden_inputs;
  Metadata metadata;
  /// All that have one.
  std::vector<std::string> stored_inputs;
  ModelFiles files;
  /// Only with `LoadOptions::reloadable`, and only for ONNX.
  std::shared_ptr<const ModelSource> source;
};

LoadedModel load_onnx_file(const std::filesystem::path& file, const OpRegistry& ops, const LoadOptions& options);
/// External data is refused if `folder` is empty.
LoadedModel load_onnx_bytes(std::string_view bytes, const std::filesystem::path& folder, const OpRegistry& ops,
                            const LoadOptions& options);
LoadedModel reload_onnx(std::shared_ptr<const ModelSource> source, const OpRegistry& ops, const LoadOptions& options);
/// The files of external data that the model names and may read. No weights are read from them.
std::vector<std::filesystem::path> external_data_files(const std::filesystem::path& file);

/// A TensorProto, SequenceProto, MapProto or OptionalProto, whichever `port` calls for.
Value parse_onnx_value(std::string_view bytes, const Port& port);
std::string serialize_onnx_value(const Value& value, const Port& port);

/// Adds the function body that the standard gives `node`, whose operator has `standard_body`. Returns its outputs.
std::vector<Wire*> add_standard_body(Graph& graph, Node node);

}  // namespace twinrun
