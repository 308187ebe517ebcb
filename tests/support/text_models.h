#pragma once

#include <string>

#include "twinrun/model.h"

namespace twinrun {

/// A model of opset 21 from ONNX's text form of a graph, such as "(float[N] x) => (y) { y = Relu(x) }".
Model parse_model(const std::string& graph, const LoadOptions& options = {});

}  // namespace twinrun
