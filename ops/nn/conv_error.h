#pragma once

#include "runtime/graph/error_context.h"

namespace twinrun {

/// The error rule of Conv: that of a matmul of the filters with the windows.
void conv_error(ErrorContext& c);

}  // namespace twinrun
