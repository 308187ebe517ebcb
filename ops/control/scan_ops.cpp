// Scan. In opset 8 it had a batch axis in front, and sequence lengths as its first input.
#include "ops/common/op.h"
#include "ops/control/body.h"
#include "ops/sequence/pieces.h"
#include "runtime/graph/graph.h"

namespace twinrun {
namespace {

/// A Scan's operands are its states, then the tensors that it scans. Its outputs start with the states too.
struct Operands {
  int first;  ///< The input that holds operand 0.
  int count;
  int states;
};

Operands operands_of(const ShapeContext& c) {
  const int first = c.opset() < 9 ? 1 : 0, count = c.input_count() - first;
  const int64_t scanned = c.int_attr("num_scan_inputs");
  if (scanned < 1 || scanned > count) c.fail("num_scan_inputs is {}, but must be from 1 to {}", scanned, count);
  return {first, count, count - static_cast<int>(scanned)};
}

/// An attribute with an entry for each scanned input or output, all 0 by default.
std::vector<int64_t> entries(const NodeView& scan, std::string_view name, int64_t count) {
  if (!scan.has_attr(name)) return std::vector<int64_t>(count);
  const std::vector<int64_t>& given = scan.ints_attr(name);
  if (std::ssize(given) != count) scan.fail("{} is {}, but must have {} entries", name, given, count);
  return given;
}

std::vector<int64_t> input_entries(const ShapeContext& c, std::string_view name) {
  return entries(c, name, c.int_attr("num_scan_inputs"));
}

std::vector<int64_t> output_entries(const ShapeContext& c, std::string_view name) {
  return entries(c, name, std::ssize(c.graph_attr("body").outputs()) - operands_of(c).states);
}

/// The size that `inputs` have in common, each on its own axis.
Dim common_size(const ShapeContext& c, int first_input, const std::vector<int64_t>& axes) {
  Dim size = Dim::symbol();
  for (int i = 0; i < std::ssize(axes); ++i) {
    const int input = first_input + i;
    if (!c.type(input).dims) continue;
    const Dim& own = c.dim(input, axes[i]);
    if (own.conflicts_with(size)) {
      c.fail("'{}' has size {} on axis {}, where another input has {}", c.input_name(input), own, axes[i], size);
    }
    if (!size.is_number()) size = own;
  }
  return size;
}

/// A state keeps its type and shape. Returns the operands.
Operands set_state_types(ShapeContext& c) {
  const Operands operands = operands_of(c);
  checked_body(c, operands.count, std::max(operands.states, c.output_count()));
  for (int i = 0; i < operands.states; ++i) {
    const Type& initial = c.type(operands.first + i);
    c.set_type(i, Type::tensor(initial.dtype, initial.dims));
  }
  return operands;
}

void scan_shape(ShapeContext& c) {
  const int states = set_state_types(c).states;
  const Dim length = common_size(c, states, input_entries(c, "scan_input_axes"));
  const std::vector<int64_t> axes = output_entries(c, "scan_output_axes");
  for (int i = states; i < c.output_count(); ++i) c.set_type(i, stacked_type(c, i, length, axes[i - states]));
}

void batched_scan_shape(ShapeContext& c) {
  const Operands operands = set_state_types(c);
  const Dim batch = common_size(c, 1, std::vector<int64_t>(operands.count, 0));
  const Dim length = common_size(c, 1 + operands.states, std::vector<int64_t>(operands.count - operands.states, 1));
  c.require_type(0, {DType::i64});
  c.require_dims(0, {batch});
  for (int i = operands.states; i < c.output_count(); ++i) {
    Type type = stacked_type(c, i, length, 0);
    if (type.dims) type.dims->insert(type.dims->begin(), batch);
    c.set_type(i, std::move(type));
  }
}

struct ScannedInput {
  Tensor tensor;
  int axis;
  bool backwards;
};

/// Runs the body `length` times. For each of the body's outputs it returns the final state, or all the pieces.
std::vector<std::vector<Value>> run_scan(const ReferenceContext& c, std::vector<Value> states,
                                         const std::vector<ScannedInput>& scanned, int64_t length) {
  std::vector<std::vector<Value>> outputs(c.graph_attr("body").outputs().size());
  for (int64_t step = 0; step < length; ++step) {
    std::vector<Value> inputs = states;
    for (const auto& [tensor, axis, backwards] : scanned) {
      inputs.emplace_back(slice_along(tensor, axis, backwards ? length - 1 - step : step));
    }
    std::vector<Value> results = c.run_subgraph("body", std::move(inputs));
    std::move(results.begin(), results.begin() + std::ssize(states), states.begin());
    for (size_t i = states.size(); i < results.size(); ++i) outputs[i].push_back(std::move(results[i]));
  }
  for (size_t i = 0; i < states.size(); ++i) outputs[i].push_back(std::move(states[i]));
  return outputs;
}

/// The type of a tensor's slices along `count` axes, from `axis` on.
Type slice_type(const ShapeContext& c, int input, int axis, int count) {
  Dims dims = c.dims(input);
  dims.erase(dims.begin() + axis, dims.begin() + axis + count);
  return Type::tensor(c.dtype(input), std::move(dims));
}

/// Zeros with the axes `sizes` in front of those of `piece`, or in their midst at `axis`.
Tensor zeros_of_pieces(const NodeView& scan, const Type& piece, const Shape& sizes, int64_t axis) {
  Shape shape = *piece.shape();
  shape.insert(shape.begin() + scan.axis(axis, piece.rank() + 1), sizes.begin(), sizes.end());
  return {piece.dtype, shape};
}

void scan_reference(ReferenceContext& c) {
  const Operands operands = operands_of(c);
  const std::vector<int64_t> axes = input_entries(c, "scan_input_axes");
  const std::vector<int64_t> directions = input_entries(c, "scan_input_directions");
  std::vector<Value> states;
  std::vector<ScannedInput> scanned;
  std::vector<Type> body_inputs;
  for (int i = 0; i < operands.count; ++i) {
    if (i < operands.states) {
      body_inputs.push_back(Type::of(states.emplace_back(c.input(i))));
    } else {
      const int axis = c.axis(axes[scanned.size()], c.rank(i));
      scanned.push_back({c.input(i), axis, directions[scanned.size()] != 0});
      body_inputs.push_back(slice_type(c, i, axis, 1));
    }
  }
  const int64_t length = c.number(common_size(c, operands.states, axes));
  std::vector<std::vector<Value>> outputs = run_scan(c, std::move(states), scanned, length);

  const std::vector<int64_t> output_axes = output_entries(c, "scan_output_axes");
  const std::vector<int64_t> output_directions = output_entries(c, "scan_output_directions");
  for (int i = 0; i < c.output_count(); ++i) {
    if (i < operands.states) {
      c.set_output(i, outputs[i].front());
    } else if (c.has_output(i)) {
      const int64_t axis = output_axes[i - operands.states];
      if (output_directions[i - operands.states] != 0) std::ranges::reverse(outputs[i]);
      c.set_output(i, length > 0 ? stacked(c, outputs[i], axis)
                                 : zeros_of_pieces(c, unrun_output(c, i, body_inputs), {0}, axis));
    }
  }
}

std::vector<std::vector<Value>> scan_batch_row(const ReferenceContext& c, int64_t row, int64_t longest) {
  const int64_t length = c.has_input(0) ? get_int(c.input(0), row) : longest;
  if (length < 0 || length > longest) c.fail("the length {} is outside 0 to {}", length, longest);
  const Operands operands = operands_of(c);
  const std::vector<int64_t> directions = input_entries(c, "directions");
  std::vector<Value> states;
  std::vector<ScannedInput> scanned;
  for (int i = 0; i < operands.count; ++i) {
    Tensor own = slice_along(c.input(1 + i), 0, row);
    if (i < operands.states) {
      states.emplace_back(std::move(own));
    } else {
      scanned.push_back({std::move(own), 0, directions[scanned.size()] != 0});
    }
  }
  return run_scan(c, std::move(states), scanned, length);
}

/// Stacks the pieces of all rows. Zeros stand for the missing ones, past a row's length.
Tensor batched_output(const ReferenceContext& c, int output, std::vector<Value> pieces, const Shape& sizes) {
  const auto present = std::ranges::find_if(pieces, [](const Value& p) { return p.kind() != Value::Kind::none; });
  if (present == pieces.end()) {
    const Operands operands = operands_of(c);
    std::vector<Type> body_inputs(operands.count);
    for (int i = 0; i < operands.count; ++i) body_inputs[i] = slice_type(c, 1 + i, 0, i < operands.states ? 1 : 2);
    return zeros_of_pieces(c, unrun_output(c, output, body_inputs), sizes, 0);
  }
  Shape shape = present->tensor().shape();
  const Tensor zeros(present->dtype(), shape);
  for (Value& piece : pieces) piece = piece.kind() == Value::Kind::none ? zeros : piece;
  shape.insert(shape.begin(), sizes.begin(), sizes.end());
  return stacked(c, pieces, 0).reshaped(shape);
}

void batched_scan_reference(ReferenceContext& c) {
  const int states = operands_of(c).states;
  const int64_t batch = c.shape(1 + states)[0], longest = c.shape(1 + states)[1];
  std::vector<std::vector<Value>> outputs(c.output_count());
  for (int64_t row = 0; row < batch; ++row) {
    std::vector<std::vector<Value>> own = scan_batch_row(c, row, longest);
    for (int i = 0; i < c.output_count(); ++i) {
      if (i >= states) own[i].resize(longest);
      outputs[i].insert(outputs[i].end(), own[i].begin(), own[i].end());
    }
  }
  for (int i = 0; i < c.output_count(); ++i) {
    if (i < states) {
      c.set_output(i, batch > 0 ? stacked(c, outputs[i], 0) : c.input(1 + i));
    } else if (c.has_output(i)) {
      c.set_output(i, batched_output(c, i, std::move(outputs[i]), {batch, longest}));
    }
  }
}

}  // namespace

void add_scan_ops(OpRegistry& ops) {
  ops.add({.name = "Scan",
           .since = 8,
           .inputs = {2, kMany},
           .outputs = {1, kMany},
           .attributes = "body directions num_scan_inputs",
           .shape = batched_scan_shape,
           .reference = batched_scan_reference});
  ops.add({.name = "Scan",
           .since = 9,
           .inputs = {1, kMany},
           .outputs = {1, kMany},
           .attributes =
               "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
           .shape = scan_shape,
           .reference = scan_reference});
}

}  // namespace twinrun
