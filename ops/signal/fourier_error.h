#pragma once

#include "runtime/graph/error_context.h"

namespace twinrun {

/// The rule of Fourier transforms of `length` points, which lie along `axis` of the output. `window` is the number of
/// an input that weighs the samples, or negative.
void bound_fourier(ErrorContext& c, int axis, int64_t length, int window = -1);

}  // namespace twinrun
