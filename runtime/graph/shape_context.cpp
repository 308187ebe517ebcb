#include "runtime/graph/shape_context.h"

#include <algorithm>

#include "runtime/core/elements.h"
#include "runtime/graph/graph_limits.h"
#include "runtime/graph/op_registry.h"

namespace twinrun {

ShapeContext::ShapeContext(const Node& node, std::span<const Type* const> inputs)
    : NodeView(node),
      inputs_(inputs),
      outputs_(node.outputs.size(), Type::tensor(has_input(0) ? inputs[0]->dtype : DType::undefined)) {}

void ShapeContext::infer() {
  const OpDef& def = *node().def;
  try {
    require_type(def.typed_input, def.types);
    def.shape(*this);
  } catch (const NotYetKnown&) {
    return;
  } catch (...) {
    rethrow_at(node());
  }
}

const Type& ShapeContext::type(int input) const {
  if (!has_input(input)) fail("input {} is missing", input);
  return *inputs_[input];
}

const std::string& ShapeContext::input_name(int input) const {
  type(input);
  return node().inputs[input]->name;
}

DType ShapeContext::dtype(int input) const {
  if (type(input).dtype == DType::undefined) throw NotYetKnown{};
  return type(input).dtype;
}

const Dims& ShapeContext::dims(int input) const {
  const Type& known = type(input);
  if (known.dims) return *known.dims;
  if (known.kind == Value::Kind::sequence || known.kind == Value::Kind::map) {
    fail("'{}' is a {}, but must be a tensor", input_name(input), known.kind);
  }
  throw NotYetKnown{};
}

Shape ShapeContext::shape(int input) const {
  std::optional<Shape> known = to_shape(dims(input));
  if (!known) throw NotYetKnown{};
  return std::move(*known);
}

int64_t ShapeContext::number(const Dim& dim) const {
  if (!dim.is_number()) throw NotYetKnown{};
  return dim.number();
}

const Value& ShapeContext::value(int input) const {
  const Type& known = type(input);
  const bool is_empty_optional = known.optional && known.kind == Value::Kind::none;
  if (known.value.kind() == Value::Kind::none && !is_empty_optional) throw NotYetKnown{};
  has_read_values_ = has_read_values_ || !node().inputs[input]->is_constant();
  return known.value;
}

const Tensor& ShapeContext::input(int input) const {
  const Value& known = value(input);
  if (!known.is_tensor()) fail("'{}' must be a tensor, but its kind is {}", input_name(input), known.kind());
  return known.tensor();
}

std::vector<int64_t> ShapeContext::ints(int input) const { return to_ints(this->input(input)); }

std::vector<double> ShapeContext::doubles(int input) const { return to_doubles(this->input(input)); }

const Tensor& ShapeContext::single_element(int input) const {
  const Tensor& tensor = this->input(input);
  if (tensor.size() != 1) fail("'{}' must have one element, but has shape {}", input_name(input), tensor.shape());
  return tensor;
}

int64_t ShapeContext::int_scalar(int input) const { return get_int(single_element(input), 0); }

double ShapeContext::scalar(int input) const { return get_double(single_element(input), 0); }

Dims ShapeContext::sizes(int input) const {
  const Type& known = type(input);
  if (known.constant() != nullptr) return to_dims(ints(input));
  if (known.sizes) return *known.sizes;
  const int64_t count = number(product(dims(input)));
  if (count > kMostRank) throw NotYetKnown{};
  return unknown_dims(count);
}

std::vector<int64_t> ShapeContext::ints_from(std::string_view attribute, int input) const {
  return has_input(input) ? ints(input) : ints_attr(attribute);
}

void ShapeContext::require_type(int input, TypeSet allowed) const {
  if (!has_input(input)) return;
  const DType actual = type(input).dtype;
  if (actual != DType::undefined && !allowed.contains(actual)) {
    fail("'{}' is {}; expected {}", input_name(input), actual, allowed);
  }
}

void ShapeContext::require_same_type(std::initializer_list<int> inputs) const {
  int first = -1;
  for (int input : inputs) {
    if (!has_input(input) || type(input).dtype == DType::undefined) continue;
    if (first < 0) first = input;
    if (dtype(input) != dtype(first)) {
      fail("'{}' is {} but '{}' is {}; they must have one type", input_name(first), dtype(first), input_name(input),
           dtype(input));
    }
  }
}

void ShapeContext::require_rank(int input, int least, int most) const {
  if (!has_input(input) || !type(input).dims || (rank(input) >= least && rank(input) <= most)) return;
  const std::string expected = least == most   ? to_text(least)
                               : most == kMany ? message("{} or more", least)
                                               : message("{} to {}", least, most);
  fail("'{}' has shape {}; expected rank {}", input_name(input), dims(input), expected);
}

void ShapeContext::require_dims(int input, const Dims& expected) const {
  if (!has_input(input) || !type(input).dims) return;
  if (!std::ranges::equal(dims(input), expected, [](const Dim& a, const Dim& b) { return !a.conflicts_with(b); })) {
    fail("'{}' has shape {}; expected {}", input_name(input), dims(input), expected);
  }
}

void ShapeContext::require_broadcasts_to(int input, const Dims& target) const {
  if (!has_input(input) || !type(input).dims) return;
  const Dims& own = dims(input);
  const auto fits = [](const Dim& from, const Dim& to) { return from == 1 || !from.conflicts_with(to); };
  if (own.size() > target.size() || !std::equal(own.rbegin(), own.rend(), target.rbegin(), fits)) {
    fail("'{}' has shape {}, which does not broadcast to {}", input_name(input), own, target);
  }
}

Dims ShapeContext::broadcast(const Dims& a, const Dims& b) const {
  std::optional<Dims> result = twinrun::broadcast(a, b);
  if (!result) fail("the shapes {} and {} do not broadcast", a, b);
  return std::move(*result);
}

void ShapeContext::set_type(int output, Type type) {
  if (output < output_count()) outputs_[output] = std::move(type);
}

void ShapeContext::set_dtype(int output, DType dtype) {
  if (output < output_count()) outputs_[output].dtype = dtype;
}

void ShapeContext::set_dims(int output, Dims dims) {
  if (dims.size() > kMostRank) fail("the result would have rank {}; the limit is {}", dims.size(), kMostRank);
  if (std::ranges::any_of(dims, [](const Dim& dim) { return dim.is_number() && dim.number() < 0; })) {
    fail("the result would have the shape {}", dims);
  }
  if (output < output_count()) outputs_[output].dims = std::move(dims);
}

void ShapeContext::set_sizes(int output, Dims sizes) {
  if (output >= output_count() || sizes.size() > kMostRank) return;
  Type& type = outputs_[output];
  const std::optional<Shape> numbers = to_shape(sizes), shape = type.shape();
  if (numbers && shape) {
    type.value = tensor_from_ints(type.dtype, *shape, *numbers);
  } else {
    type.sizes = std::move(sizes);
  }
}

Shape ShapeContext::output_shape(int output) const {
  std::optional<Shape> known = output_type(output).shape();
  if (!known) fail("the shape of output {} cannot be told from the inputs", output);
  return std::move(*known);
}

}  // namespace twinrun
