// ONNX as JSON, in its own text syntax, and in protobuf's.
#pragma once

#include <onnx/onnx_pb.h>

#include "serializer/model_format.h"

namespace twinrun {

/// Throws FileError, with the place of the fault where the parser gives one.
onnx::ModelProto parse_text_form(std::string_view text, ModelFormat format);

/// Reads its own result back, and throws ModelError, naming the field, if any bit of the model did not survive.
std::string print_text_form(onnx::ModelProto model, ModelFormat format);

}  // namespace twinrun
