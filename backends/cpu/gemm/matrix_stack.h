#pragma once

#include "runtime/execution/backend.h"

namespace twinrun::cpu {

/// A stack of matrices somewhere in a tensor. Its last two axes are the rows and the columns.
struct MatrixStack {
  Shape shape, strides;

  int64_t rows() const { return shape[shape.size() - 2]; }
  int64_t columns() const { return shape.back(); }
  int64_t row_stride() const { return strides[strides.size() - 2]; }
  int64_t column_stride() const { return strides.back(); }

  void insert_axis(size_t position);
  /// Adds axes in front, and gives each batch axis of size 1 a stride of 0.
  void broadcast_to_rank(size_t rank);
};

/// Of a stack's shape or strides: all but the last two.
inline Shape batch_of(const Shape& values) { return {values.begin(), values.end() - 2}; }

/// A dense tensor, seen through a Transpose. An empty permutation changes nothing.
MatrixStack permuted(const Shape& shape, const Shape& permutation, Layout layout = Layout::plain);

/// The layout in which to read an input through that Transpose: a KV cache's own, if its matrices keep a dense axis.
Layout layout_for_matrices(const KernelRequest& request, int input, const Shape& permutation);

}  // namespace twinrun::cpu
