#pragma once

#include <onnx/onnx_pb.h>

#include "runtime/graph/node.h"

namespace twinrun {

/// For any attribute but a subgraph.
void write_attribute(const std::string& name, const Attribute& value, onnx::AttributeProto& proto);

}  // namespace twinrun
