// Joining and splitting along an axis.
#include "ops/tensor/concat.h"

#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

void follow_sizes(ShapeContext& c) {
  Dims joined;
  for (int i = 0; i < c.input_count(); ++i) {
    const std::optional<Dims> sizes = known_sizes(c, i);
    if (!sizes) return;
    joined.insert(joined.end(), sizes->begin(), sizes->end());
  }
  c.set_sizes(0, std::move(joined));
}

bool is_positive(const Dim& size) { return size.is_number() && size.number() > 0; }

/// The inputs from which the result may take its sizes on the other axes. As in ONNX Runtime, an input whose length on
/// the axis is 0 is skipped whatever its other sizes, and inputs that are all empty take those of the first.
std::vector<int> shaping_inputs(const ShapeContext& c, int axis) {
  std::vector<int> certain, possible;
  bool are_all_empty = true;
  for (int i = 0; i < c.input_count(); ++i) {
    const Dims& dims = c.dims(i);
    are_all_empty = are_all_empty && to_shape(dims) && std::ranges::count(dims, Dim(0)) > 0;
    if (dims[axis] != 0) (is_positive(dims[axis]) ? certain : possible).push_back(i);
  }
  if (certain.empty() && possible.empty()) return {0};
  if (are_all_empty && std::ranges::count(c.dims(0), Dim(0)) > (c.dim(0, axis) == 0 ? 1 : 0)) return {0};
  return certain.empty() ? possible : certain;
}

/// The result's size on an axis other than the one that is joined.
Dim common_size(const ShapeContext& c, const std::vector<int>& shaping, int axis, int other) {
  const int first = shaping[0];
  const bool are_certain = is_positive(c.dim(first, axis));
  Dim size = c.dim(first, other);
  for (const int i : shaping) {
    const Dim& own = c.dim(i, other);
    if (are_certain && own.conflicts_with(size)) {
      c.fail("'{}' has shape {} and '{}' has {}; they may differ only on axis {}", c.input_name(first), c.dims(first),
             c.input_name(i), c.dims(i), axis);
    }
    if (own != size) size = !are_certain ? Dim::symbol() : own.is_number() ? own : size;
  }
  if (size.is_number()) return size;
  // Kernels are chosen by a number such as a KV cache's head size, though the cache may be empty. So it is kept, and
  // `require_stated_sizes` holds each run to it.
  for (int i = 0; i < c.input_count(); ++i) {
    const Dim& own = c.dim(i, other);
    if (!own.is_number() || c.dim(i, axis) == 0) continue;
    if (own.conflicts_with(size)) return Dim::symbol();
    size = own;
  }
  return size;
}

void require_stated_sizes(const ShapeContext& c, const Dims& dims) {
  const Wire* output = c.node().output();
  if (output == nullptr || output->type.rank() != std::ssize(dims) || std::ranges::count(dims, Dim(0)) > 0) return;
  if (!std::ranges::equal(dims, *output->type.dims, [](const Dim& a, const Dim& b) { return !a.conflicts_with(b); }))
    c.fail("the result has shape {}, but the declared shapes of its inputs call for {}", dims, *output->type.dims);
}

void concat_shape(ShapeContext& c) {
  const int rank = c.rank(0), axis = concat_axis(c, rank);
  c.set_dims(0, unknown_dims(rank));
  Dims dims(rank);
  for (int i = 0; i < c.input_count(); ++i) {
    c.require_same_type({0, i});
    if (c.rank(i) != rank) {
      c.fail("'{}' has shape {} and '{}' has {}; they may differ only on axis {}", c.input_name(0), c.dims(0),
             c.input_name(i), c.dims(i), axis);
    }
    dims[axis] = dims[axis] + c.dim(i, axis);
  }
  const std::vector<int> shaping = shaping_inputs(c, axis);
  for (int other = 0; other < rank; ++other) {
    if (other != axis) dims[other] = common_size(c, shaping, axis, other);
  }
  require_stated_sizes(c, dims);
  c.set_dims(0, std::move(dims));
  follow_sizes(c);
}

void concat_reference(ReferenceContext& c) {
  Tensor& result = c.output();
  const AxisSplit whole = split_at(result.shape(), concat_axis(c, result.rank()));
  int64_t written = 0;
  for (int64_t row = 0; row < whole.outer && result.size() > 0; ++row) {
    for (int i = 0; i < c.input_count(); ++i) {
      const int64_t length = c.input(i).size() / whole.outer;
      copy_elements(result, written, c.input(i), row * length, length);
      written += length;
    }
  }
}

Dims split_lengths(const ShapeContext& c, const Dim& size) {
  const int parts = c.output_count();
  if (c.has_input(1) || c.has_attr("split")) {
    Dims lengths = c.has_input(1) ? c.sizes(1) : to_dims(c.ints_attr("split"));
    Dim total = 0;
    for (const Dim& length : lengths) total = total + length;
    if (std::ssize(lengths) < parts || total.conflicts_with(size)) {
      c.fail("the lengths {} do not split an axis of size {} into {} outputs", lengths, size, parts);
    }
    return lengths;
  }
  if (c.int_attr("num_outputs", parts) != parts)
    c.fail("num_outputs is {}, but it has {} outputs", c.int_attr("num_outputs"), parts);
  if (!size.is_number()) return unknown_dims(parts);
  if (c.opset() < 18 && size.number() % parts != 0) c.fail("an axis of size {} has no {} equal parts", size, parts);
  Dims lengths;
  const int64_t each = ceil_div(size.number(), parts);
  for (int i = 0; i < parts; ++i) lengths.emplace_back(std::clamp<int64_t>(size.number() - i * each, 0, each));
  return lengths;
}

void split_shape(ShapeContext& c) {
  const int axis = c.axis(c.int_attr("axis", 0), c.rank(0));
  const auto set_lengths = [&](const Dims& lengths) {
    Dims dims = c.dims(0);
    for (int i = 0; i < std::ssize(lengths); ++i) {
      dims[axis] = lengths[i];
      c.set_dims(i, dims);
    }
  };
  set_lengths(unknown_dims(c.output_count()));
  set_lengths(split_lengths(c, c.dims(0)[axis]));
}

void split_reference(ReferenceContext& c) {
  const Shape strides = strides_of(c.shape(0));
  const int axis = c.axis(c.int_attr("axis", 0), c.rank(0));
  int64_t start = 0;
  for (int i = 0; i < c.output_count(); ++i) {
    const Shape shape = c.output_shape(i);
    if (c.has_output(i)) copy_strided(c.output(i), shape, c.input(0), start * strides[axis], strides);
    start += shape[axis];
  }
}

}  // namespace

void add_concat_ops(OpRegistry& ops) {
  ops.add({.name = "Concat",
           .inputs = {1, kMany},
           .attributes = "axis",
           .shape = concat_shape,
           .reference = concat_reference,
           .error = moves_all});
  OpDef split{.name = "Split",
              .inputs = {1, 2},
              .outputs = {1, kMany},
              .attributes = "axis split",
              .shape = split_shape,
              .reference = split_reference,
              .error = moves_first};
  ops.add(split);
  split.since = 13;
  split.attributes = "axis num_outputs";
  ops.add(split);
}

}  // namespace twinrun
