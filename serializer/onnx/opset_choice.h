#pragma once

#include <onnx/onnx_pb.h>

#include <span>

#include "runtime/graph/node.h"

namespace twinrun {

struct WrittenNode {
  const Node* node;
  const onnx::NodeProto* proto;
};

/// Gives `model` the lowest opsets under which `nodes` keep their meaning, and the IR version that those need.
void choose_opsets(std::span<const WrittenNode> nodes, onnx::ModelProto& model);

}  // namespace twinrun
