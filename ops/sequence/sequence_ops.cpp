// Sequences and optionals.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/sequence/pieces.h"
#include "runtime/core/watch.h"
#include "runtime/graph/graph.h"

namespace twinrun {
namespace {

void require_kind(const ShapeContext& c, int input, Value::Kind kind) {
  const Type& type = c.type(input);
  if (type.kind != Value::Kind::none && type.kind != kind) {
    c.fail("'{}' is a {}, but must be a {}", c.input_name(input), type.kind, kind);
  }
}

void reads_sequence(ShapeContext& c) { require_kind(c, 0, Value::Kind::sequence); }

void makes_sequence(ShapeContext& c) { c.set_type(0, Type::sequence(c.type(0).dtype)); }

void set_items(ReferenceContext& c, std::vector<Value> items, int output = 0) {
  c.set_output(output, Value::sequence(std::move(items), c.output_type(output).dtype));
}

void construct_shape(ShapeContext& c) {
  makes_sequence(c);
  for (int i = 0; i < c.input_count(); ++i) {
    require_kind(c, i, Value::Kind::tensor);
    c.require_same_type({0, i});
  }
}

void construct_reference(ReferenceContext& c) {
  std::vector<Value> items(c.input_count());
  for (int i = 0; i < c.input_count(); ++i) items[i] = c.input(i);
  set_items(c, std::move(items));
}

void insert_shape(ShapeContext& c) {
  reads_sequence(c);
  require_kind(c, 1, Value::Kind::tensor);
  c.require_same_type({0, 1});
  c.require_type(2, kIndices);
  c.set_type(0, Type::sequence(c.type(1).dtype));
}

void insert_reference(ReferenceContext& c) {
  std::vector<Value> items = c.value(0).items();
  const int64_t size = std::ssize(items), position = c.has_input(2) ? c.int_scalar(2) : size;
  items.insert(items.begin() + (position == size ? size : checked_index(c, position, size)), c.input(1));
  set_items(c, std::move(items));
}

void at_shape(ShapeContext& c) {
  reads_sequence(c);
  c.require_type(1, kIndices);
}

void at_reference(ReferenceContext& c) {
  const std::vector<Value>& items = c.value(0).items();
  c.set_output(0, items[checked_index(c, c.int_scalar(1), std::ssize(items))].tensor());
}

void erase_shape(ShapeContext& c) {
  at_shape(c);
  makes_sequence(c);
}

void erase_reference(ReferenceContext& c) {
  std::vector<Value> items = c.value(0).items();
  items.erase(items.begin() + checked_index(c, c.has_input(1) ? c.int_scalar(1) : -1, std::ssize(items)));
  set_items(c, std::move(items));
}

void length_shape(ShapeContext& c) {
  reads_sequence(c);
  c.set_type(0, Type::tensor(DType::i64, Dims{}));
}

void split_shape(ShapeContext& c) {
  makes_sequence(c);
  c.require_type(1, kIndices);
  c.require_rank(1, 0, 1);
  c.axis(c.int_attr("axis", 0), c.rank(0));
}

std::vector<int64_t> split_lengths(const ReferenceContext& c, int64_t size) {
  if (c.has_input(1) && c.rank(1) == 1) {
    std::vector<int64_t> lengths = c.ints(1);
    int64_t rest = size;
    for (int64_t length : lengths) rest = length >= 0 && rest >= 0 ? rest - length : -1;
    if (rest != 0) c.fail("the lengths {} do not split an axis of size {}", lengths, size);
    return lengths;
  }
  const int64_t each = c.has_input(1) ? c.int_scalar(1) : 1;
  if (each < 1) c.fail("the length of a piece is {}, but must be positive", each);
  require_room(size / each, sizeof(Value));
  std::vector<int64_t> lengths(size / each, each);
  if (size % each > 0) lengths.push_back(size % each);
  return lengths;
}

void split_reference(ReferenceContext& c) {
  const Tensor& input = c.input(0);
  const int axis = c.axis(c.int_attr("axis", 0), input.rank());
  const bool keeps_axis = c.has_input(1) || c.flag_attr("keepdims", true);
  std::vector<Value> items;
  int64_t start = 0;
  for (int64_t length : split_lengths(c, input.shape()[axis])) {
    items.emplace_back(keeps_axis ? range_along(input, axis, start, length) : slice_along(input, axis, start));
    start += length;
  }
  set_items(c, std::move(items));
}

void concat_reference(ReferenceContext& c) {
  const std::vector<Value>& items = c.value(0).items();
  if (items.empty()) c.fail("'{}' is empty, so the result has no shape", c.input_name(0));
  c.set_output(0, (c.flag_attr("new_axis") ? stacked : concatenated)(c, items, c.int_attr("axis")));
}

void map_shape(ShapeContext& c) {
  reads_sequence(c);
  const std::vector<GraphOutput>& results = c.graph_attr("body").outputs();
  if (std::ssize(results) < c.output_count()) {
    c.fail("it has {} outputs, but its body has {}", c.output_count(), results.size());
  }
  for (int i = 0; i < c.output_count(); ++i) c.set_type(i, Type::sequence(results[i].wire->type.dtype));
}

void map_reference(ReferenceContext& c) {
  const size_t length = c.value(0).items().size();
  for (int i = 1; i < c.input_count(); ++i) {
    if (!c.value(i).is_tensor() && c.value(i).items().size() != length) {
      c.fail("'{}' has {} items, but '{}' has {}", c.input_name(0), length, c.input_name(i), c.value(i).items().size());
    }
  }
  std::vector<std::vector<Value>> outputs(c.output_count());
  for (size_t item = 0; item < length; ++item) {
    std::vector<Value> inputs(c.input_count());
    for (int i = 0; i < c.input_count(); ++i)
      inputs[i] = c.value(i).is_tensor() ? c.value(i) : c.value(i).items()[item];
    const std::vector<Value> results = c.run_subgraph("body", std::move(inputs));
    for (int i = 0; i < c.output_count(); ++i) outputs[i].emplace_back(results[i].tensor());
  }
  for (int i = 0; i < c.output_count(); ++i) set_items(c, std::move(outputs[i]), i);
}

void optional_shape(ShapeContext& c) {
  Type type = (c.has_input(0) ? c.type(0) : c.type_attr("type")).without_value();
  // An optional of no kind would count as certainly empty.
  type.optional = type.kind != Value::Kind::none;
  c.set_type(0, std::move(type));
}

void get_element_shape(ShapeContext& c) {
  Type type = c.type(0).without_value();
  type.optional = false;
  c.set_type(0, std::move(type));
}

bool has_element(const ReferenceContext& c) { return c.has_input(0) && c.value(0).kind() != Value::Kind::none; }

void get_element_reference(ReferenceContext& c) {
  if (!has_element(c)) c.fail("'{}' is an empty optional", c.input_name(0));
  c.set_output(0, c.value(0));
}

void add_optionals(OpRegistry& ops) {
  ops.add({.name = "Optional",
           .since = 15,
           .inputs = {0, 1},
           .attributes = "type",
           .shape = optional_shape,
           .reference = [](ReferenceContext& c) { c.set_output(0, c.has_input(0) ? c.value(0) : Value()); },
           .error = moves_first});
  ops.add({.name = "OptionalGetElement",
           .since = 15,
           .shape = get_element_shape,
           .reference = get_element_reference,
           .error = moves_first});
  ops.add({.name = "OptionalHasElement",
           .since = 15,
           .inputs = {0, 1},
           .shape = [](ShapeContext& c) { c.set_type(0, Type::tensor(DType::boolean, Dims{})); },
           .reference = [](ReferenceContext& c) { set_int(c.output(), 0, has_element(c) ? 1 : 0); }});
}

/// Any other input is a position or a list of lengths.
void sequence_error(ErrorContext& c) {
  if (c.node().is("SequenceLength")) return c.run_reference();
  const int data_inputs = c.node().is("SequenceConstruct") ? c.input_count() : c.node().is("SequenceInsert") ? 2 : 1;
  move_bounds(c, [&](int input) { return input < data_inputs; });
}

}  // namespace

void add_sequence_ops(OpRegistry& ops) {
  const auto add = [&](std::string_view name, Arity inputs, std::string_view attributes, void (*shape)(ShapeContext&),
                       void (*reference)(ReferenceContext&)) {
    ops.add({.name = name,
             .since = 11,
             .inputs = inputs,
             .attributes = attributes,
             .shape = shape,
             .reference = reference,
             .error = sequence_error});
  };
  const auto empty_shape = [](ShapeContext& c) { c.set_type(0, Type::sequence(c.dtype_attr("dtype", DType::f32))); };
  const auto length_reference = [](ReferenceContext& c) { set_int(c.output(), 0, std::ssize(c.value(0).items())); };
  add("SequenceEmpty", {0}, "dtype", empty_shape, [](ReferenceContext& c) { set_items(c, {}); });
  add("SequenceConstruct", {1, kMany}, "", construct_shape, construct_reference);
  add("SequenceInsert", {2, 3}, "", insert_shape, insert_reference);
  add("SequenceAt", {2}, "", at_shape, at_reference);
  add("SequenceErase", {1, 2}, "", erase_shape, erase_reference);
  add("SequenceLength", {1}, "", length_shape, length_reference);
  add("SplitToSequence", {1, 2}, "axis keepdims", split_shape, split_reference);
  add("ConcatFromSequence", {1}, "axis new_axis", reads_sequence, concat_reference);
  ops.add({.name = "SequenceMap",
           .since = 17,
           .inputs = {1, kMany},
           .outputs = {1, kMany},
           .attributes = "body",
           .shape = map_shape,
           .reference = map_reference});
  add_optionals(ops);
}

}  // namespace twinrun
