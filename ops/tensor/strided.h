// Which elements Transpose and Slice select.
#pragma once

#include <vector>

#include "runtime/graph/shape_context.h"

namespace twinrun {

/// Axis `i` of the output is axis `permutation[i]` of the input.
std::vector<int64_t> permutation_of(const NodeView& transpose, int rank);

struct SliceRange {
  int64_t start, step, count;
};
/// One range for each axis of a Slice's input, whose shape must be known.
std::vector<SliceRange> slice_ranges(const ShapeContext& c);

}  // namespace twinrun
