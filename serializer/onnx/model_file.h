// Between a file in any of ONNX's forms and its protobuf message.
#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>

#include "serializer/overwriting.h"

namespace twinrun {

/// The message, with its external data brought inside. Says in `files` what was read.
onnx::ModelProto read_whole_model(const std::filesystem::path& file, ModelFiles& files);

/// See `save_graph` for the arguments. Nothing is written if the form cannot hold the whole model.
void write_model_file(onnx::ModelProto model, const std::filesystem::path& file, size_t external_above,
                      const ModelFiles& sources);

}  // namespace twinrun
