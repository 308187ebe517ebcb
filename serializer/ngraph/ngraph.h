// The JSON graphs of nGraph, in the spelling of 2018 and in the later one.
#pragma once

#include <string_view>

#include "runtime/graph/graph.h"

namespace twinrun {

/// Translates to ONNX's operators. Every parameter becomes an input, whether or not anything reads it.
Graph read_ngraph(std::string_view json, const OpRegistry& ops);

}  // namespace twinrun
