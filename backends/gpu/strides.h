// Sizes and strides, in elements.
#pragma once

#include <compare>
#include <optional>

#include "twinrun/plugin.hpp"

namespace twinrun::gpu {

using plugin::require;
using plugin::Sizes;

/// Where the elements of a shape lie among those of a dense value.
struct Strides {
  Sizes sizes, steps;
  int64_t offset = 0;

  static Strides dense(const Sizes& sizes);

  size_t rank() const { return sizes.size(); }
  Strides permuted(const Sizes& permutation) const;
  Strides broadcast_to(const Sizes& wider) const;
  /// Nothing if no strides can express it.
  std::optional<Strides> reshaped(const Sizes& other) const;
  /// Some neighbouring axes, without the offset.
  Strides axes(size_t first, size_t last) const;
  /// Without axes of size 1, and with those joined that follow each other.
  Strides joined() const;

  auto operator<=>(const Strides&) const = default;
};

int64_t product(const Sizes& sizes, size_t first = 0, size_t last = SIZE_MAX);
/// The shape with which a vector broadcasts along axis 1.
Sizes along_channels(int64_t channels, int rank);

inline int64_t from_front(int64_t axis, int rank) { return axis < 0 ? axis + rank : axis; }
inline int64_t tiles_of(int64_t size, int64_t tile) { return (size + tile - 1) / tile; }

}  // namespace twinrun::gpu
