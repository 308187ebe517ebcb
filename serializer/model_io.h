// Models in any format that Twinrun reads. Errors name the file.
#pragma once

#include "serializer/onnx/onnx.h"
#include "serializer/onnx/save.h"

namespace twinrun {

LoadedModel load_model_file(const std::filesystem::path& file, const OpRegistry& ops, const LoadOptions& options);
/// External data is refused if `folder` is empty.
LoadedModel load_model_bytes(std::string_view bytes, const std::filesystem::path& folder, const OpRegistry& ops,
                             const LoadOptions& options);

/// The files that loading would read. It parses the model, but builds no graph.
ModelFiles files_of_model(const std::filesystem::path& file);

/// Writes `from` in the form of ONNX that the extension of `to` names. `ops` matter only to an nGraph file.
void convert_model(const std::filesystem::path& from, const std::filesystem::path& to, const OpRegistry& ops,
                   size_t external_above = kLargestMessage);

}  // namespace twinrun
