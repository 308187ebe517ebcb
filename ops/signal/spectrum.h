#pragma once

#include "runtime/graph/shape_context.h"

namespace twinrun {

int dft_axis(const ShapeContext& c);
Dim dft_length(const ShapeContext& c, int axis);

enum StftInput : uint8_t { kStftStep = 1, kStftWindow, kStftLength };
/// Of one frame.
Dim stft_length(const ShapeContext& c);

}  // namespace twinrun
