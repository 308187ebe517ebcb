// Where Resize and Upsample sample their input.
#pragma once

#include <optional>
#include <vector>

#include "runtime/graph/shape_context.h"

namespace twinrun {

enum class ResizeMode : uint8_t { nearest, linear, cubic };

ResizeMode resize_mode(const NodeView& node);

/// An axis that does not pass through unchanged.
struct ResizedAxis {
  int axis = 0;
  /// How much antialiasing widens the filter; at least 1.
  double stretch = 1;
  /// For each output position, its coordinate in the input: in nearest mode a valid index, otherwise any finite number.
  /// Nothing where the output takes `extrapolation_value`.
  std::vector<std::optional<double>> sources;
};

/// In ascending order, for a node whose rule has been applied to known sizes. Empty if the output is.
std::vector<ResizedAxis> resized_axes(const ShapeContext& c);

}  // namespace twinrun
