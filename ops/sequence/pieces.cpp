#include "ops/sequence/pieces.h"

#include "runtime/core/elements.h"
#include "runtime/core/shape.h"

namespace twinrun {
namespace {

/// Pieces may differ in size only on `free_axis`, or not at all if that is negative.
void require_alike(const NodeView& node, const std::vector<Value>& pieces, int free_axis) {
  const Tensor& first = pieces.front().tensor();
  for (const Value& piece : pieces) {
    Shape shape = piece.tensor().shape();
    if (free_axis >= 0 && std::ssize(shape) == first.rank()) shape[free_axis] = first.shape()[free_axis];
    if (shape != first.shape() || piece.dtype() != first.dtype()) {
      node.fail("cannot join {} and {}", Type::of(first), Type::of(piece));
    }
  }
}

Tensor interleaved(const std::vector<Value>& pieces, const Shape& shape, int axis) {
  Tensor result(pieces.front().dtype(), shape);
  const int64_t rows = element_count(shape, 0, axis);
  for (int64_t row = 0, written = 0; written < result.size(); ++row) {
    for (const Value& piece : pieces) {
      const int64_t length = piece.tensor().size() / rows;
      copy_elements(result, written, piece.tensor(), row * length, length);
      written += length;
    }
  }
  return result;
}

}  // namespace

Tensor range_along(const Tensor& tensor, int axis, int64_t start, int64_t count) {
  const auto [outer, length, inner] = split_at(tensor.shape(), axis);
  Shape shape = tensor.shape();
  shape[axis] = count;
  Tensor result(tensor.dtype(), shape);
  copy_strided(result, {outer, count * inner}, tensor, start * inner, {length * inner, 1});
  return result;
}

Tensor slice_along(const Tensor& tensor, int axis, int64_t position) {
  Shape shape = tensor.shape();
  shape.erase(shape.begin() + axis);
  return range_along(tensor, axis, position, 1).reshaped(shape);
}

Tensor concatenated(const NodeView& node, const std::vector<Value>& pieces, int64_t axis) {
  Shape shape = pieces.front().tensor().shape();
  const int along = node.axis(axis, static_cast<int>(shape.size()));
  require_alike(node, pieces, along);
  shape[along] = 0;
  for (const Value& piece : pieces) shape[along] = checked_add(shape[along], piece.tensor().shape()[along]);
  return interleaved(pieces, shape, along);
}

Tensor stacked(const NodeView& node, const std::vector<Value>& pieces, int64_t new_axis) {
  Shape shape = pieces.front().tensor().shape();
  const int along = node.axis(new_axis, static_cast<int>(shape.size()) + 1);
  require_alike(node, pieces, -1);
  shape.insert(shape.begin() + along, std::ssize(pieces));
  return interleaved(pieces, shape, along);
}

}  // namespace twinrun
