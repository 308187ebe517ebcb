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

void concat_shape(ShapeContext& c) {
  Dims dims = c.dims(0);
  c.set_dims(0, unknown_dims(dims.size()));
  const int axis = concat_axis(c, c.rank(0));
  for (int i = 1; i < c.input_count(); ++i) {
    c.require_same_type({0, i});
    const Dims& other = c.dims(i);
    for (int a = 0; a < std::ssize(dims); ++a) {
      if (other.size() != dims.size() || (a != axis && other[a].conflicts_with(dims[a]))) {
        c.fail("'{}' has shape {} and '{}' has {}; they may differ only on axis {}", c.input_name(0), c.dims(0),
               c.input_name(i), other, axis);
      }
      if (a == axis || other[a].is_number()) dims[a] = a == axis ? dims[a] + other[a] : other[a];
    }
  }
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
