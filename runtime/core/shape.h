// Arithmetic on concrete shapes.
#pragma once

#include <cstdint>
#include <span>

#include "twinrun/tensor.h"

namespace twinrun {

/// These throw ModelError where the result does not fit.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);

/// The product of `sizes`. Throws ModelError for a negative size or an overflow.
int64_t element_count(std::span<const int64_t> sizes);
/// The product of the sizes from axis `first` up to, but not including, `last`.
inline int64_t element_count(const Shape& shape, size_t first, size_t last) {
  return element_count(std::span(shape).subspan(first, last - first));
}
size_t storage_bytes(DType dtype, const Shape& shape);

/// For a ≥ 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

/// Row-major strides, in elements.
Shape strides_of(const Shape& shape);
/// Strides that read a row-major tensor of shape `from` as if it had been broadcast to `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);
/// The coordinates of a row-major position.
Shape unravel(int64_t position, const Shape& shape);
/// Steps `index` to the next row-major coordinate. After the last one it wraps to zeros and returns false.
bool next_index(Shape& index, const Shape& shape);

/// A shape seen as three axes, around one of its own.
struct AxisSplit {
  int64_t outer, length, inner;
};
AxisSplit split_at(const Shape& shape, int axis);

}  // namespace twinrun
