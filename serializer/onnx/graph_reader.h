#pragma once

#include <onnx/onnx_pb.h>

#include "serializer/onnx/external_data.h"
#include "serializer/onnx/onnx.h"
#include "serializer/onnx/schemas.h"

namespace twinrun {

/// Builds the graph, taking the weights out of `proto`. It knows no operator by name.
LoadedModel read_graph(onnx::GraphProto& proto, const Opsets& opsets, const ExternalData& external,
                       const OpRegistry& ops, const LoadOptions& options);

}  // namespace twinrun
