#pragma once

#include <onnx/onnx_pb.h>

#include "serializer/onnx/external_data.h"
#include "serializer/onnx/onnx.h"

namespace twinrun {

/// Builds the graph, taking the weights out of `proto`. It knows no operator by name.
LoadedModel read_graph(onnx::ModelProto& proto, const ExternalData& external, const OpRegistry& ops,
                       const LoadOptions& options);

}  // namespace twinrun
