// Operators that read their input with other strides.
#include "ops/tensor/strided.h"

#include <numeric>

#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

struct SliceRequest {
  int axis;
  int64_t start, end, step;
};

std::vector<int> slice_axes(const ShapeContext& c) {
  std::vector<int64_t> axes = c.ints_from("axes", 3);
  if (!c.has_input(3) && !c.has_attr("axes")) {
    const int64_t count = c.has_input(1) ? c.number(product(c.dims(1))) : std::ssize(c.ints_attr("starts"));
    axes.resize(std::min<int64_t>(count, c.rank(0) + 1));
    std::iota(axes.begin(), axes.end(), 0);
  }
  return c.axes(axes, c.rank(0));
}

std::vector<SliceRequest> slice_requests(const ShapeContext& c) {
  const std::vector<int> axes = slice_axes(c);
  const std::vector<int64_t> starts = c.ints_from("starts", 1), ends = c.ints_from("ends", 2);
  const std::vector<int64_t> steps = c.has_input(4) ? c.ints(4) : std::vector<int64_t>(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    c.fail("the starts {}, ends {}, axes {} and steps {} differ in length", starts, ends, axes, steps);
  }
  std::vector<SliceRequest> requests;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (steps[i] == 0) c.fail("the step for axis {} is 0", axes[i]);
    requests.push_back({axes[i], starts[i], ends[i], steps[i]});
  }
  return requests;
}

SliceRange resolve(const SliceRequest& request, int64_t size) {
  if (size == 0) return {0, 1, 0};
  const int64_t step = std::clamp(request.step, -size, size);
  const auto from_front = [&](int64_t index) { return index < 0 ? index + size : index; };
  const int64_t last = step > 0 ? size : size - 1;
  const int64_t start = std::clamp<int64_t>(from_front(request.start), 0, last);
  const int64_t end = std::clamp<int64_t>(from_front(request.end), step > 0 ? 0 : -1, last);
  return {start, step, ceil_div(std::max<int64_t>(0, step > 0 ? end - start : start - end), std::abs(step))};
}

void slice_shape(ShapeContext& c) {
  for (int input = 1; input <= 4; ++input) c.require_type(input, kIndices);
  c.set_dims(0, unknown_dims(c.rank(0)));
  Dims dims = c.dims(0);
  for (int axis : slice_axes(c)) dims[axis] = Dim::symbol();
  c.set_dims(0, dims);
  for (const SliceRequest& request : slice_requests(c)) {
    const Dim& size = c.dims(0)[request.axis];
    const bool takes_all =
        request.start == 0 && request.step == 1 && request.end == std::numeric_limits<int64_t>::max();
    if (size.is_number() || takes_all) dims[request.axis] = takes_all ? size : resolve(request, size.number()).count;
  }
  c.set_dims(0, dims);
  if (const std::optional<Dims>& sizes = c.type(0).sizes; sizes && c.rank(0) == 1) {
    const SliceRange range = slice_ranges(c)[0];
    Dims selected;
    for (int64_t i = 0; i < range.count; ++i) selected.push_back((*sizes)[range.start + i * range.step]);
    c.set_sizes(0, std::move(selected));
  }
}

void slice_reference(ReferenceContext& c) {
  const std::vector<SliceRange> ranges = slice_ranges(c);
  Shape strides = strides_of(c.shape(0));
  int64_t offset = 0;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    offset += ranges[axis].start * strides[axis];
    strides[axis] *= ranges[axis].step;
  }
  copy_strided(c.output(), c.output_shape(), c.input(0), offset, strides);
}

void transpose_shape(ShapeContext& c) {
  if (c.has_attr("perm")) c.set_dims(0, unknown_dims(c.ints_attr("perm").size()));
  Dims dims;
  for (int64_t axis : permutation_of(c, c.rank(0))) dims.push_back(c.dims(0)[axis]);
  c.set_dims(0, std::move(dims));
}

void expand_shape(ShapeContext& c) {
  c.require_type(1, {DType::i64});
  c.set_dims(0, c.broadcast(c.dims(0), c.sizes(1)));
}

}  // namespace

std::vector<int64_t> permutation_of(const NodeView& transpose, int rank) {
  std::vector<int64_t> permutation(rank);
  std::iota(permutation.rbegin(), permutation.rend(), 0);
  if (!transpose.has_attr("perm")) return permutation;
  const std::vector<int64_t>& given = transpose.ints_attr("perm");
  if (!std::ranges::is_permutation(given, permutation)) transpose.fail("perm {} is no order of {} axes", given, rank);
  return given;
}

std::vector<SliceRange> slice_ranges(const ShapeContext& c) {
  const Shape shape = c.shape(0);
  std::vector<SliceRange> ranges;
  ranges.reserve(shape.size());
  for (int64_t size : shape) ranges.push_back({0, 1, size});
  for (const SliceRequest& request : slice_requests(c)) ranges[request.axis] = resolve(request, shape[request.axis]);
  return ranges;
}

void add_strided_ops(OpRegistry& ops) {
  ops.add({.name = "Slice",
           .attributes = "starts ends axes",
           .shape = slice_shape,
           .reference = slice_reference,
           .error = moves_first});
  ops.add({.name = "Slice",
           .since = 10,
           .inputs = {3, 5},
           .shape = slice_shape,
           .reference = slice_reference,
           .error = moves_first});
  ops.add(
      {.name = "Transpose",
       .attributes = "perm",
       .shape = transpose_shape,
       .reference = [](ReferenceContext& c) { c.set_output(0, transposed(c.input(0), permutation_of(c, c.rank(0)))); },
       .error = moves_first});
  ops.add({.name = "Expand",
           .since = 8,
           .inputs = {2},
           .shape = expand_shape,
           .reference = [](ReferenceContext& c) { c.set_output(0, broadcast_to(c.input(0), c.output_shape())); },
           .error = moves_first});
}

}  // namespace twinrun
