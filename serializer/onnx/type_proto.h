#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

#include "runtime/graph/type.h"
#include "twinrun/model.h"

namespace twinrun {

/// `symbol` gives the Dim for a named size.
Type read_type(const onnx::TypeProto& proto, const std::function<Dim(const std::string&)>& symbol = Dim::symbol);

Port to_port(std::string name, const Type& type);

}  // namespace twinrun
