#pragma once

#include <onnx/onnx_pb.h>

#include "twinrun/model.h"

namespace twinrun {

/// Throws ModelError if a replacement does not fit what it replaces.
void apply_edits(const ModelEdits& edits, onnx::ModelProto& model);

}  // namespace twinrun
