#pragma once

#include <onnx/onnx_pb.h>

#include <span>

#include "serializer/onnx/save.h"

namespace twinrun {

struct WrittenNode {
  const Node* node;
  const onnx::NodeProto* proto;
};

/// Gives `model` opsets under which `nodes` keep their meaning, and the IR version that those need.
void choose_opsets(std::span<const WrittenNode> nodes, OpsetChoice wish, onnx::ModelProto& model);

}  // namespace twinrun
