// Writing by indices that come from data. Every index is checked, and updates apply in row-major order.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

enum class Reduction : uint8_t { none, add, mul, max, min };

Reduction reduction_of(const NodeView& node) {
  return static_cast<Reduction>(node.choice_attr("reduction", {"none", "add", "mul", "max", "min"}));
}

double combine(Reduction reduction, double a, double b) {
  if (reduction == Reduction::add) return a + b;
  if (reduction == Reduction::mul) return a * b;
  return reduction == Reduction::max ? max_or_nan(a, b) : min_or_nan(a, b);
}

int64_t combine(Reduction reduction, int64_t a, int64_t b, bool is_unsigned) {
  const auto a_bits = static_cast<uint64_t>(a), b_bits = static_cast<uint64_t>(b);
  if (reduction == Reduction::add) return static_cast<int64_t>(a_bits + b_bits);
  if (reduction == Reduction::mul) return static_cast<int64_t>(a_bits * b_bits);
  const bool a_is_less = is_unsigned ? a_bits < b_bits : a < b;
  return a_is_less == (reduction == Reduction::min) ? a : b;
}

/// Gives input 0 with `updates`, cut into as many equal runs as there are `starts`, applied at those positions.
void scatter(ReferenceContext& c, const Tensor& updates, const std::vector<int64_t>& starts) {
  const Tensor& data = c.input(0);
  const Reduction reduction = reduction_of(c);
  const int64_t run = starts.empty() ? 0 : updates.size() / std::ssize(starts);
  const auto reduce = [&](auto values, const auto& operands, auto... options) {
    for (int64_t i = 0; i < updates.size(); ++i) {
      auto& value = values[starts[i / run] + i % run];
      value = combine(reduction, value, operands[i], options...);
    }
    c.store(0, values);
  };
  if (reduction == Reduction::none) {
    Tensor result = data.clone();
    for (int64_t i = 0; i < std::ssize(starts); ++i) copy_elements(result, starts[i], updates, i * run, run);
    c.set_output(0, result);
  } else if (is_float(data.dtype())) {
    reduce(to_doubles(data), to_doubles(updates));
  } else {
    reduce(to_ints(data), to_ints(updates), is_unsigned(data.dtype()));
  }
}

void check_operands(ShapeContext& c) {
  c.require_type(1, kIndices);
  c.require_same_type({0, 2});
  if (reduction_of(c) != Reduction::none) c.require_type(0, kNumbers | kBool);
  same_shape(c);
}

void scatter_elements_shape(ShapeContext& c) {
  check_operands(c);
  const int axis = c.axis(c.int_attr("axis", 0), c.rank(0));
  c.require_rank(1, c.rank(0));
  c.require_dims(2, c.dims(1));
  for (int a = 0; a < c.rank(0); ++a) {
    if (a != axis && c.number(c.dims(1)[a]) > c.number(c.dims(0)[a])) {
      c.fail("the indices' shape {} exceeds the data's {} on axis {}", c.dims(1), c.dims(0), a);
    }
  }
}

void scatter_elements_reference(ReferenceContext& c) {
  const Shape shape = c.shape(0), indices_shape = c.shape(1);
  const int axis = c.axis(c.int_attr("axis", 0), c.rank(0));
  std::vector<int64_t> targets = c.ints(1);
  Shape index(shape.size(), 0);
  for (int64_t& target : targets) {
    const int64_t chosen = checked_index(c, target, shape[axis]);
    target = 0;
    for (int a = 0; a < std::ssize(shape); ++a) target = target * shape[a] + (a == axis ? chosen : index[a]);
    next_index(index, indices_shape);
  }
  scatter(c, c.input(2), targets);
}

void scatter_nd_shape(ShapeContext& c) {
  check_operands(c);
  c.require_rank(1, 1, kMany);
  const int64_t depth = c.number(c.dim(1, -1));
  if (depth > c.rank(0)) c.fail("indices of shape {} do not fit data of shape {}", c.dims(1), c.dims(0));
  Dims updates(c.dims(1).begin(), c.dims(1).end() - 1);
  updates.insert(updates.end(), c.dims(0).begin() + depth, c.dims(0).end());
  c.require_dims(2, updates);
}

void scatter_nd_reference(ReferenceContext& c) {
  const Shape shape = c.shape(0), strides = strides_of(shape);
  const Tensor& indices = c.input(1);
  const int64_t depth = indices.shape().back();
  std::vector<int64_t> starts(element_count(indices.shape(), 0, indices.rank() - 1));
  for (int64_t i = 0; i < indices.size(); ++i) {
    starts[i / depth] += strides[i % depth] * checked_index(c, get_int(indices, i), shape[i % depth]);
  }
  scatter(c, c.input(2), starts);
}

int sequence_axis(const ShapeContext& c) { return c.axis(c.int_attr("axis", -2), c.rank(0)); }

bool is_circular(const NodeView& node) { return node.choice_attr("mode", {"linear", "circular"}) == 1; }

void tensor_scatter_shape(ShapeContext& c) {
  c.require_same_type({0, 1});
  c.require_type(2, {DType::i64});
  is_circular(c);
  same_shape(c);
  const int axis = sequence_axis(c);
  if (axis == 0) c.fail("axis 0 is the batch, so it cannot be the sequence");
  Dims update = c.dims(0);
  update[axis] = Dim::symbol();
  c.require_dims(1, update);
  c.require_dims(2, {c.dim(0, 0)});
  if (c.number(c.dim(1, axis)) > c.number(c.dim(0, axis))) {
    c.fail("the update of shape {} is longer than the cache of shape {}", c.dims(1), c.dims(0));
  }
}

void tensor_scatter_reference(ReferenceContext& c) {
  const int axis = sequence_axis(c);
  const auto [outer, capacity, inner] = split_at(c.shape(0), axis);
  const int64_t length = c.shape(1)[axis], batch = c.shape(0)[0];
  std::vector<int64_t> starts;
  for (int64_t row = 0; row < outer && c.input(1).size() > 0; ++row) {
    int64_t first = c.has_input(2) ? get_int(c.input(2), row / (outer / batch)) : 0;
    if (is_circular(c)) {
      first = first % capacity + capacity;
    } else if (first < 0 || first > capacity - length) {
      c.fail("an update of length {} at the index {} does not fit a cache of length {}", length, first, capacity);
    }
    for (int64_t i = 0; i < length; ++i) starts.push_back((row * capacity + (first + i) % capacity) * inner);
  }
  scatter(c, c.input(1), starts);
}

void scatter_error(ErrorContext& c) {
  const Reduction reduction = reduction_of(c);
  if (reduction == Reduction::none) return moves_first_and_third(c);
  if (!is_float(c.dtype(0)) || reduction == Reduction::max || reduction == Reduction::min) return is_exact(c);
  if (reduction == Reduction::mul || !c.bounded(1).is_exact()) return c.use_coarse_rule();
  bound_linear(c, {0, 2});
}

}  // namespace

void add_scatter_ops(OpRegistry& ops) {
  OpDef elements{.name = "Scatter",
                 .since = 9,
                 .inputs = {3},
                 .attributes = "axis",
                 .shape = scatter_elements_shape,
                 .reference = scatter_elements_reference,
                 .error = scatter_error};
  ops.add(elements);
  elements.name = "ScatterElements";
  elements.since = 11;
  elements.attributes = "axis reduction";
  ops.add(elements);
  ops.add({.name = "ScatterND",
           .since = 11,
           .inputs = {3},
           .attributes = "reduction",
           .shape = scatter_nd_shape,
           .reference = scatter_nd_reference,
           .error = scatter_error});
  ops.add({.name = "TensorScatter",
           .since = 24,
           .inputs = {2, 3},
           .attributes = "axis mode",
           .shape = tensor_scatter_shape,
           .reference = tensor_scatter_reference,
           .error = [](ErrorContext& c) { move_bounds(c, [](int input) { return input < 2; }); }});
}

}  // namespace twinrun
