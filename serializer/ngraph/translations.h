// What nGraph's operators mean in ONNX's.
#pragma once

#include <string_view>

#include "runtime/graph/expansion.h"
#include "runtime/graph/op_registry.h"

namespace twinrun::ngraph {

/// The viewed node has nGraph's inputs and attributes. All shapes are static.
struct Translation {
  Arity inputs;
  std::function<Wire*(Expansion&)> add;
};

/// Null for an unknown operator, and for Parameter.
const Translation* find_translation(std::string_view op);

/// The `element_type` and `shape` of a Parameter or Constant.
Type declared_type(const NodeView& node);

}  // namespace twinrun::ngraph
