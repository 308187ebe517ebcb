// Which elements Pad selects.
#pragma once

#include "runtime/graph/shape_context.h"

namespace twinrun {

enum class PadMode : uint8_t { constant, reflect, edge, wrap };
PadMode pad_mode(const NodeView& pad);

/// One entry for each axis. A negative one crops, before anything is added.
struct Padding {
  PadMode mode;
  Shape begin, end;
};
/// Needs the input's rank and the values of the pads and axes.
Padding padding_of(const ShapeContext& c);

/// The scalar that constant mode adds, of the input's type.
Tensor pad_value(const ShapeContext& c);

/// For each position of the output on `axis`, the position in the input that it copies, or -1 for the constant.
std::vector<int64_t> pad_sources(const Padding& padding, int axis, int64_t input_size);

}  // namespace twinrun
