// Puts a model together from operators that a caller names.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"
#include "twinrun/attribute.h"
#include "twinrun/model.h"

namespace twinrun {

/// The newest definition of a standard operator, or of "domain::Name". Throws UsageError if there is none.
const OpDef& find_operator(std::string_view name);

/// Adds a node that stands for `source`, and returns its outputs. A null input is one that is left out.
std::vector<Wire*> add_operator(Graph& graph, const OpDef& def, std::vector<Wire*> inputs, size_t output_count,
                                const AttributeValues& attributes, const SourceNode& source);

/// Drops the nodes that the graph's outputs do not need.
Model make_model(Graph graph);

}  // namespace twinrun
