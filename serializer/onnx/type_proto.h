#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

#include "runtime/graph/type.h"

namespace twinrun {

/// `symbol` gives the Dim for a named size.
Type read_type(const onnx::TypeProto& proto, const std::function<Dim(const std::string&)>& symbol = Dim::symbol);

/// Empty where ONNX would need more than `type` tells: an element type, or the keys of a map.
onnx::TypeProto write_type(const Type& type);

}  // namespace twinrun
