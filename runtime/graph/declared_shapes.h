// The shapes that a file declares for the outputs of a Loop's body. Exporters' sizes are too often wrong for the shape
// rules to rely on. But when the body never runs, other runtimes take the shape of a scan output from them.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/graph/node.h"

namespace twinrun {

/// The attribute in which a Loop keeps them. It is never written to a file.
inline constexpr std::string_view kDeclaredShapes = "declared_shapes";

/// Given a type for each output of the body.
void keep_declared_shapes(Node& loop, const std::vector<Type>& declared);

/// `type`, with the sizes that it lacks taken from what was declared for this output of the node's body.
Type with_declared_sizes(const Node& node, size_t output, Type type);

}  // namespace twinrun
