// A whole ONNX model as one node, for a backend that reads ONNX itself. Nothing of Twinrun's looks into it.
#pragma once

#include <string>
#include <vector>

#include "runtime/graph/graph.h"

namespace twinrun {

/// A graph with the inputs and outputs of the serialized model, in their order.
Graph graph_of_opaque_model(std::string model, const std::vector<Type>& inputs, const std::vector<DType>& outputs,
                            const OpRegistry& ops);

/// The serialized model, if `node` is the node of such a graph or its partition. Otherwise null.
const std::string* opaque_model_in(const Node& node);

}  // namespace twinrun
