#pragma once

#include "runtime/graph/error_context.h"

namespace twinrun {

/// The error rule of Resize and Upsample.
void resize_error(ErrorContext& c);

}  // namespace twinrun
