// Reading by indices that come from data. Every index is checked.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

void gather_shape(ShapeContext& c) {
  c.require_type(1, kIndices);
  Dims dims = c.dims(0);
  const int axis = c.axis(c.int_attr("axis", 0), c.rank(0));
  dims.insert(dims.erase(dims.begin() + axis), c.dims(1).begin(), c.dims(1).end());
  c.set_dims(0, std::move(dims));
  if (const std::optional<Dims>& sizes = c.type(0).sizes; sizes && c.rank(1) <= 1) {
    Dims selected;
    for (int64_t index : c.ints(1)) selected.push_back((*sizes)[checked_index(c, index, std::ssize(*sizes))]);
    c.set_sizes(0, std::move(selected));
  }
}

void gather_reference(ReferenceContext& c) {
  const auto [outer, length, inner] = split_at(c.shape(0), c.axis(c.int_attr("axis", 0), c.rank(0)));
  const std::vector<int64_t> indices = c.ints(1);
  const Tensor& data = c.input(0);
  Tensor& result = c.output();
  int64_t written = 0;
  for (int64_t row = 0; row < outer && result.size() > 0; ++row) {
    for (int64_t index : indices) {
      copy_elements(result, written, data, (row * length + checked_index(c, index, length)) * inner, inner);
      written += inner;
    }
  }
}

void gather_elements_shape(ShapeContext& c) {
  c.require_type(1, kIndices);
  c.set_dims(0, c.dims(1));
  c.require_rank(1, c.rank(0));
  const int axis = c.axis(c.int_attr("axis", 0), c.rank(0));
  for (int a = 0; a < c.rank(0); ++a) {
    if (a != axis && c.number(c.dims(1)[a]) > c.number(c.dims(0)[a])) {
      c.fail("the indices' shape {} exceeds the data's {} on axis {}", c.dims(1), c.dims(0), a);
    }
  }
}

void gather_elements_reference(ReferenceContext& c) {
  const Tensor &data = c.input(0), &indices = c.input(1);
  const int axis = c.axis(c.int_attr("axis", 0), data.rank());
  const Shape strides = strides_of(data.shape());
  Tensor& result = c.output();
  Shape index(data.rank(), 0);
  for (int64_t i = 0; i < result.size(); ++i, next_index(index, result.shape())) {
    int64_t position = 0;
    for (int a = 0; a < data.rank(); ++a) {
      position += strides[a] * (a == axis ? checked_index(c, get_int(indices, i), data.shape()[a]) : index[a]);
    }
    copy_elements(result, i, data, position);
  }
}

void gather_nd_shape(ShapeContext& c) {
  c.require_type(1, kIndices);
  const int64_t batch = c.int_attr("batch_dims", 0), depth = c.number(c.dim(1, -1));
  if (batch < 0 || batch >= c.rank(1) || depth < 1 || depth > c.rank(0) - batch) {
    c.fail("indices of shape {} with batch_dims {} do not fit data of shape {}", c.dims(1), batch, c.dims(0));
  }
  for (int a = 0; a < batch; ++a) {
    if (c.dims(0)[a].conflicts_with(c.dims(1)[a])) c.fail("the batch axes of {} and {} differ", c.dims(0), c.dims(1));
  }
  Dims dims(c.dims(1).begin(), c.dims(1).end() - 1);
  dims.insert(dims.end(), c.dims(0).begin() + batch + depth, c.dims(0).end());
  c.set_dims(0, std::move(dims));
}

void gather_nd_reference(ReferenceContext& c) {
  const Tensor &data = c.input(0), &indices = c.input(1);
  const int64_t batch = c.int_attr("batch_dims", 0), depth = indices.shape().back();
  const int64_t run = element_count(data.shape(), batch + depth, data.rank());
  const int64_t per_batch = element_count(indices.shape(), batch, indices.rank() - 1);
  Tensor& result = c.output();
  for (int64_t i = 0; i < indices.size() / depth; ++i) {
    int64_t position = i / per_batch;
    for (int64_t a = 0; a < depth; ++a) {
      const int64_t size = data.shape()[batch + a];
      position = position * size + checked_index(c, get_int(indices, i * depth + a), size);
    }
    copy_elements(result, i * run, data, position * run, run);
  }
}

}  // namespace

void add_gather_ops(OpRegistry& ops) {
  ops.add({.name = "Gather",
           .inputs = {2},
           .attributes = "axis",
           .shape = gather_shape,
           .reference = gather_reference,
           .error = moves_first});
  ops.add({.name = "GatherElements",
           .since = 11,
           .inputs = {2},
           .attributes = "axis",
           .shape = gather_elements_shape,
           .reference = gather_elements_reference,
           .error = moves_first});
  ops.add({.name = "GatherND",
           .since = 11,
           .inputs = {2},
           .attributes = "batch_dims",
           .shape = gather_nd_shape,
           .reference = gather_nd_reference,
           .error = moves_first});
}

}  // namespace twinrun
