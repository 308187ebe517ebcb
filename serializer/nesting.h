#pragma once

#include <string_view>

namespace twinrun {

/// Throws FileError if JSON or ONNX's text syntax nests its brackets deeply enough to threaten a parser's stack.
void require_shallow_nesting(std::string_view text);

}  // namespace twinrun
