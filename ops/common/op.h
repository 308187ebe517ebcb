// What every file of operators needs.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "runtime/graph/op_registry.h"
#include "runtime/graph/reference_context.h"

namespace twinrun {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// The shape rule of an operator whose output is like its first input.
inline void same_shape(ShapeContext& c) { c.set_dims(0, c.dims(0)); }

/// The reference kernel of an operator that `is_view`.
inline void reshaped_input(ReferenceContext& c) { c.set_output(0, c.input(0).reshaped(c.output_shape())); }

/// Unlike std::max and std::min, these give NaN if either operand is NaN.
inline double max_or_nan(double a, double b) { return a > b || std::isnan(a) ? a : b; }
inline double min_or_nan(double a, double b) { return a < b || std::isnan(a) ? a : b; }

/// An index from data, counted from the front, after a check that it lies in [-size, size).
inline int64_t checked_index(const NodeView& node, int64_t index, int64_t size) {
  if (index < -size || index >= size) node.fail("the index {} is out of range for an axis of size {}", index, size);
  return index < 0 ? index + size : index;
}

/// The elements of a short int32 or int64 input, if it is a constant or was computed from sizes.
/// Any symbol among them stands for a number that is not negative.
inline std::optional<Dims> known_sizes(const ShapeContext& c, int input) {
  const Type& type = c.type(input);
  if (!kIndices.contains(type.dtype) || type.rank() > 1) return std::nullopt;
  const Tensor* constant = type.constant();
  return constant != nullptr && constant->size() <= 64 ? to_dims(to_ints(*constant)) : type.sizes;
}

}  // namespace twinrun
