// If and Loop.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/control/body.h"
#include "ops/sequence/pieces.h"
#include "runtime/graph/graph.h"

namespace twinrun {
namespace {

std::string_view branch_name(bool condition) { return condition ? "then_branch" : "else_branch"; }

void if_shape(ShapeContext& c) {
  const auto branch_type = [&](bool condition, int output) {
    const std::vector<GraphOutput>& results = c.graph_attr(branch_name(condition)).outputs();
    if (std::ssize(results) < c.output_count()) {
      c.fail("it has {} outputs, but its {} has {}", c.output_count(), branch_name(condition), results.size());
    }
    return results[output].wire->type.without_value();
  };
  for (int i = 0; i < c.output_count(); ++i) c.set_type(i, common_type(branch_type(true, i), branch_type(false, i)));
  const bool condition = c.int_scalar(0) != 0;
  for (int i = 0; i < c.output_count(); ++i) c.set_type(i, branch_type(condition, i));
}

void if_reference(ReferenceContext& c) {
  std::vector<Value> results = c.run_subgraph(branch_name(c.int_scalar(0) != 0), {});
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, std::move(results[i]));
}

/// A Loop takes the trip count, the condition and the carried values; its body takes the counter in place of the
/// first. The body gives the condition, the carried values and the pieces of the scan outputs.
constexpr int kFirstCarried = 2;

int carried_count(const ShapeContext& c) { return std::max(0, c.input_count() - kFirstCarried); }

void loop_shape(ShapeContext& c) {
  c.require_type(0, {DType::i64});
  c.require_type(1, kBool);
  const int carried = carried_count(c);
  const Graph& body = checked_body(c, kFirstCarried + carried, 1 + std::max(carried, c.output_count()));
  for (int i = 0; i < c.output_count(); ++i) {
    c.set_type(i, i < carried ? common_type(c.type(kFirstCarried + i), body.outputs()[1 + i].wire->type)
                              : stacked_type(c, 1 + i, Dim::symbol(), 0));
  }
}

/// Exporters declare the counter and the condition as scalars or as vectors of one element.
Tensor as_declared(const Wire* formal, DType dtype, int64_t number) {
  return tensor_from_ints(dtype, Shape(std::max(0, formal->type.rank()), 1), {number});
}

bool condition_from(const NodeView& loop, const Value& result) {
  if (!result.is_tensor() || result.dtype() != DType::boolean || result.tensor().size() != 1) {
    loop.fail("its body gives {} as the condition, which must be one bool", Type::of(result));
  }
  return get_int(result.tensor(), 0) != 0;
}

Tensor empty_scan_output(const NodeView& loop, int output, const std::vector<Value>& inputs) {
  std::vector<Type> types(inputs.size());
  std::ranges::transform(inputs, types.begin(), Type::of);
  const Type piece = unrun_output(loop, 1 + output, types);
  Shape shape = *piece.shape();
  shape.insert(shape.begin(), 0);
  return {piece.dtype, shape};
}

void loop_reference(ReferenceContext& c) {
  const std::vector<Wire*>& formals = c.graph_attr("body").inputs();
  const int carried = carried_count(c);
  const int64_t trips = c.has_input(0) ? c.int_scalar(0) : std::numeric_limits<int64_t>::max();
  // With only a trip count the body's condition is ignored. With neither it is heeded, or the loop could not end.
  const bool heeds_condition = c.has_input(1) || !c.has_input(0);
  bool condition = !c.has_input(1) || c.int_scalar(1) != 0;

  std::vector<Value> inputs(kFirstCarried);
  for (int i = 0; i < carried; ++i) inputs.push_back(c.value(kFirstCarried + i));
  std::vector<std::vector<Value>> pieces(c.output_count());
  for (int64_t trip = 0;; ++trip) {
    inputs[0] = as_declared(formals[0], DType::i64, trip);
    inputs[1] = as_declared(formals[1], DType::boolean, condition ? 1 : 0);
    if (trip >= trips || (heeds_condition && !condition)) break;
    std::vector<Value> results = c.run_subgraph("body", inputs);
    condition = condition_from(c, results[0]);
    for (int i = 0; i < carried; ++i) inputs[kFirstCarried + i] = std::move(results[1 + i]);
    for (int i = carried; i < c.output_count(); ++i) pieces[i].push_back(std::move(results[1 + i]));
  }
  for (int i = 0; i < c.output_count(); ++i) {
    if (i < carried) {
      c.set_output(i, inputs[kFirstCarried + i]);
    } else if (c.has_output(i)) {
      c.set_output(i, pieces[i].empty() ? empty_scan_output(c, i, inputs) : stacked(c, pieces[i], 0));
    }
  }
}

void if_error(ErrorContext& c) {
  if (!c.bounded(0).is_exact()) return c.give_up();
  std::vector<Bounded> results =
      evaluate_bounded(c.graph_attr(branch_name(c.int_scalar(0) != 0)), c.bounded_inputs().subspan(1), c.setting());
  for (int i = 0; i < c.output_count(); ++i) c.set(i, std::move(results[i]));
}

}  // namespace

void add_control_ops(OpRegistry& ops) {
  ops.add({.name = "If",
           .outputs = {1, kMany},
           .attributes = "else_branch then_branch",
           .types = kBool,
           .shape = if_shape,
           .reference = if_reference,
           .error = if_error});
  ops.add({.name = "Loop",
           .inputs = {0, kMany},
           .outputs = {1, kMany},
           .attributes = "body declared_shapes",
           .shape = loop_shape,
           .reference = loop_reference});
}

}  // namespace twinrun
