#include "backends/cpu/gemm/matrix_stack.h"
#include "runtime/core/shape.h"

namespace twinrun::cpu {

void MatrixStack::insert_axis(size_t position) {
  shape.insert(shape.begin() + static_cast<int64_t>(position), 1);
  strides.insert(strides.begin() + static_cast<int64_t>(position), 1);
}

void MatrixStack::broadcast_to_rank(size_t rank) {
  while (shape.size() < rank) insert_axis(0);
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
}

MatrixStack permuted(const Shape& shape, const Shape& permutation, Layout layout) {
  const Shape strides = strides_of(shape, layout);
  MatrixStack stack{shape, strides};
  for (size_t axis = 0; axis < permutation.size(); ++axis) {
    stack.shape[axis] = shape[permutation[axis]];
    stack.strides[axis] = strides[permutation[axis]];
  }
  return stack;
}

Layout layout_for_matrices(const KernelRequest& request, int input, const Shape& permutation) {
  const Layout stored = request.stored_layout(input);
  const int outermost = outermost_axis(stored), rank = request.type(input).rank();
  if (outermost == 0) return Layout::plain;
  const int dense = outermost == rank - 1 ? rank - 2 : rank - 1;
  return permutation.empty() || permutation[rank - 1] == dense || permutation[rank - 2] == dense ? stored
                                                                                                 : Layout::plain;
}

}  // namespace twinrun::cpu
