// Operators that evaluate a formula at evenly spaced points. The standard's own bodies do that in float32 only.
#include <array>
#include <numbers>

#include "ops/common/op.h"

namespace twinrun {
namespace {

void window_shape(ShapeContext& c) {
  const DType dtype = c.dtype_attr("output_datatype", DType::f32);
  if (!kNumbers.contains(dtype)) c.fail("output_datatype is {}; expected {}", dtype, kNumbers);
  c.set_type(0, Type::tensor(dtype, unknown_dims(1)));
  c.set_dims(0, {c.int_scalar(0)});
}

/// The window is a[0] - a[1] cos(x) + a[2] cos(2x), over one turn.
void add_window(OpRegistry& ops, std::string_view name, std::array<double, 3> a) {
  const auto reference = [a](ReferenceContext& c) {
    Tensor& window = c.output();
    const auto period = static_cast<double>(window.size() - (c.flag_attr("periodic", true) ? 0 : 1));
    for (int64_t i = 0; i < window.size(); ++i) {
      // A symmetric window of one element is its own middle.
      const double x = std::numbers::pi * (period > 0 ? 2 * static_cast<double>(i) / period : 1);
      set_double(window, i, a[0] + a[2] * std::cos(2 * x) - a[1] * std::cos(x));
    }
  };
  ops.add({.name = name,
           .since = 17,
           .attributes = "output_datatype periodic",
           .types = kIndices,
           .shape = window_shape,
           .reference = reference});
}

void affine_grid_shape(ShapeContext& c) {
  c.require_type(1, {DType::i64});
  Dims dims = c.sizes(1);
  const int64_t spatial = std::ssize(dims) - 2;
  if (spatial != 2 && spatial != 3) c.fail("the size {} is not that of 2-D or 3-D images", dims);
  c.require_dims(0, {dims[0], spatial, spatial + 1});
  dims.erase(dims.begin() + 1);
  dims.emplace_back(spatial);
  c.set_dims(0, std::move(dims));
}

/// Where element `index` of `size` lies in [-1, 1]. A lone element lies in the middle.
double coordinate(int64_t index, int64_t size, bool align_corners) {
  const int64_t span = align_corners ? size - 1 : size;
  return span == 0 ? 0 : static_cast<double>(2 * index - (size - 1)) / static_cast<double>(span);
}

void affine_grid_reference(ReferenceContext& c) {
  const std::vector<double> theta = c.doubles(0);
  const bool align_corners = c.flag_attr("align_corners");
  Tensor& grid = c.output();
  const Shape& shape = grid.shape();
  const int64_t spatial = shape.back();
  Shape index(shape.size(), 0);
  for (int64_t i = 0; i < grid.size(); ++i, next_index(index, shape)) {
    const double* row = &theta[(index.front() * spatial + index.back()) * (spatial + 1)];
    double sum = row[spatial];
    // The matrix takes x first, which runs along the last axis of the image.
    for (int64_t j = 0; j < spatial; ++j)
      sum += row[j] * coordinate(index[spatial - j], shape[spatial - j], align_corners);
    set_double(grid, i, sum);
  }
}

}  // namespace

void add_formula_ops(OpRegistry& ops) {
  add_window(ops, "HannWindow", {0.5, 0.5, 0});
  add_window(ops, "HammingWindow", {25.0 / 46, 21.0 / 46, 0});
  add_window(ops, "BlackmanWindow", {0.42, 0.5, 0.08});
  ops.add({.name = "AffineGrid",
           .since = 20,
           .inputs = {2},
           .attributes = "align_corners",
           .types = kFloats,
           .shape = affine_grid_shape,
           .reference = affine_grid_reference});
}

}  // namespace twinrun
