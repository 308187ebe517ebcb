// What Loop and Scan can tell about their body without running it.
#pragma once

#include <vector>

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// The subgraph in the attribute `body`, after a check that it takes `inputs` values and gives at least `outputs`.
const Graph& checked_body(const NodeView& node, int inputs, int outputs);

/// The type of `length` values of the body's output number `output`, stacked along `axis`.
Type stacked_type(const NodeView& node, int output, const Dim& length, int64_t axis);

/// For a body that never runs: the type that its output number `output` would have had, given these inputs.
/// A size that is neither inferred nor declared is 0, and a value of unknown rank is a scalar.
Type unrun_output(const NodeView& node, int output, const std::vector<Type>& inputs);

}  // namespace twinrun
