// Operators whose elements depend on where they stand.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

void trilu_shape(ShapeContext& c) {
  c.require_type(1, {DType::i64});
  c.require_rank(0, 2, kMany);
  same_shape(c);
}

void trilu_reference(ReferenceContext& c) {
  const Tensor& input = c.input(0);
  const int64_t rows = c.number(c.dim(0, -2)), columns = c.number(c.dim(0, -1));
  const int64_t k = std::clamp(c.has_input(1) ? c.int_scalar(1) : 0, -rows, columns);
  const bool upper = c.flag_attr("upper", true);
  Tensor& result = c.output();
  for (int64_t row = 0; row * columns < result.size(); ++row) {
    const int64_t border = std::clamp<int64_t>(row % rows + k + (upper ? 0 : 1), 0, columns);
    const int64_t first = row * columns + (upper ? border : 0);
    copy_elements(result, first, input, first, upper ? columns - border : border);
  }
}

void eye_like_shape(ShapeContext& c) {
  if (c.has_attr("dtype")) {
    const DType dtype = c.dtype_attr("dtype");
    if (!(kNumbers | kBool).contains(dtype)) c.fail("dtype is {}; expected {}", dtype, kNumbers | kBool);
    c.set_dtype(0, dtype);
  }
  c.require_rank(0, 2);
  c.set_dims(0, unknown_dims(2));
  same_shape(c);
}

void eye_like_reference(ReferenceContext& c) {
  Tensor& result = c.output();
  const int64_t rows = result.shape()[0], columns = result.shape()[1];
  const int64_t k = std::clamp(c.int_attr("k", 0), -rows, columns);
  for (int64_t row = std::max<int64_t>(0, -k); row < std::min(rows, columns - k); ++row) {
    set_int(result, row * columns + row + k, 1);
  }
}

int one_hot_axis(const ShapeContext& c) { return c.axis(c.int_attr("axis", -1), c.rank(0) + 1); }

void one_hot_shape(ShapeContext& c) {
  c.set_dtype(0, c.type(2).dtype);
  c.require_type(0, kNumbers);
  c.require_type(1, kNumbers);
  c.require_dims(2, {2});
  Dims dims = c.dims(0);
  const auto depth = dims.insert(dims.begin() + one_hot_axis(c), Dim::symbol());
  c.set_dims(0, dims);
  *depth = c.int_scalar(1);
  c.set_dims(0, std::move(dims));
}

void one_hot_reference(ReferenceContext& c) {
  const Tensor& off_and_on = c.input(2);
  Tensor& result = c.output();
  copy_strided(result, {result.size()}, off_and_on, 0, {0});
  const auto [outer, depth, inner] = split_at(result.shape(), one_hot_axis(c));
  const std::vector<int64_t> indices = c.ints(0);
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const int64_t hot = indices[i] < 0 && c.opset() >= 11 ? indices[i] + depth : indices[i];
    if (hot >= 0 && hot < depth) copy_elements(result, (i / inner * depth + hot) * inner + i % inner, off_and_on, 1);
  }
}

}  // namespace

void add_mask_ops(OpRegistry& ops) {
  ops.add({.name = "Trilu",
           .since = 14,
           .inputs = {1, 2},
           .attributes = "upper",
           .shape = trilu_shape,
           .reference = trilu_reference,
           .error = moves_first});
  ops.add({.name = "EyeLike",
           .since = 9,
           .attributes = "dtype k",
           .types = kNumbers | kBool,
           .shape = eye_like_shape,
           .reference = eye_like_reference,
           .error = [](ErrorContext& c) { c.run_reference(); }});
  ops.add({.name = "OneHot",
           .since = 9,
           .inputs = {3},
           .attributes = "axis",
           .typed_input = 2,
           .shape = one_hot_shape,
           .reference = one_hot_reference,
           .error = is_exact});
}

}  // namespace twinrun
