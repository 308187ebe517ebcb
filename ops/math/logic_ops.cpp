// Comparisons, logic, and choosing by a condition.
#include <compare>

#include "ops/common/error_rules.h"
#include "ops/math/broadcast.h"

namespace twinrun {
namespace {

using Test = bool (*)(std::partial_ordering);

std::partial_ordering compare(const Tensor& a, const Tensor& b, int64_t i) {
  if (a.dtype() == DType::string) return a.values<std::string>()[i] <=> b.values<std::string>()[i];
  if (is_float(a.dtype())) return get_double(a, i) <=> get_double(b, i);
  if (is_unsigned(a.dtype())) return get_bits(a, i) <=> get_bits(b, i);
  return get_int(a, i) <=> get_int(b, i);
}

void predicate_shape(ShapeContext& c) {
  c.set_dtype(0, DType::boolean);
  c.require_same_type({0, 1});
  broadcast_shape(c);
}

/// Exporters test each entry of a shape against -1 before an Expand.
void equal_shape(ShapeContext& c) {
  predicate_shape(c);
  const std::optional<Dims> a = known_sizes(c, 0), b = known_sizes(c, 1);
  if (!a || !b) return;
  Dims equal;
  for (int64_t i = 0; i < element_count(c.output_shape()); ++i) {
    const Dim &x = (*a)[i % a->size()], &y = (*b)[i % b->size()];
    if (x != y && !x.conflicts_with(y) && !(y.is_number() && y.number() < 0)) return;
    equal.emplace_back(x == y ? 1 : 0);
  }
  c.set_sizes(0, std::move(equal));
}

/// Any order that the operands' bounds allow is right.
void comparison_error(ErrorContext& c, Test test) {
  c.bound().tipping = Tipping::edge;
  if (c.is_exact_from(0)) return c.run_reference();
  const Balls a(c.bounded(0), c.output_shape()), b(c.bounded(1), c.output_shape());
  bound_each(c, [&](int64_t i) {
    const Ball x = a[i], y = b[i];
    const bool answer = test(x.mid <=> y.mid);
    const bool may_tip = x.is_open() || y.is_open() || test(x.low() <=> y.high()) != answer ||
                         test(x.high() <=> y.low()) != answer ||
                         (x.overlaps(y) && test(std::partial_ordering::equivalent) != answer);
    return Ball{0, may_tip ? 1.0 : 0};
  });
}

void add_comparison(OpRegistry& ops, OpDef def, Test test) {
  def.inputs = {2};
  if (!def.shape) def.shape = predicate_shape;
  def.reference = [test](ReferenceContext& c) {
    const Tensor a = broadcast_input(c, 0), b = broadcast_input(c, 1);
    const std::span<bool> result = c.output().values<bool>();
    for (int64_t i = 0; i < a.size(); ++i) result[i] = test(compare(a, b, i));
  };
  def.error = [test](ErrorContext& c) { comparison_error(c, test); };
  if (def.since == 7) add_legacy_broadcast(ops, def.name, def.types);
  ops.add(std::move(def));
}

void add_logic(OpRegistry& ops, std::string_view name, int64_t (*logic)(int64_t, int64_t)) {
  const auto reference = [logic](ReferenceContext& c) {
    std::vector<int64_t> result = to_ints(broadcast_input(c, 0));
    std::ranges::transform(result, to_ints(broadcast_input(c, 1)), result.begin(), logic);
    c.store(0, result);
  };
  const auto error = [logic](ErrorContext& c) {
    if (c.is_exact_from(0)) return c.run_reference();
    const Balls a(c.bounded(0), c.output_shape()), b(c.bounded(1), c.output_shape());
    bound_each(c, [&](int64_t i) {
      const auto x = static_cast<int64_t>(a.mid(i)), y = static_cast<int64_t>(b.mid(i));
      const int64_t other_x = a.radius(i) > 0 ? 1 - x : x, other_y = b.radius(i) > 0 ? 1 - y : y, answer = logic(x, y);
      return Ball{
          0, logic(other_x, y) != answer || logic(x, other_y) != answer || logic(other_x, other_y) != answer ? 1.0 : 0};
    });
  };
  add_legacy_broadcast(ops, name, kBool);
  ops.add({.name = name,
           .since = 7,
           .inputs = {2},
           .types = kBool,
           .shape = predicate_shape,
           .reference = reference,
           .error = error});
}

void where_shape(ShapeContext& c) {
  c.set_dtype(0, c.type(1).dtype);
  c.require_type(0, kBool);
  c.require_same_type({1, 2});
  broadcast_shape(c);
  const Tensor* condition = c.type(0).constant();
  const std::optional<Dims> x = known_sizes(c, 1), y = known_sizes(c, 2);
  if (condition == nullptr || condition->rank() > 1 || !x || !y) return;
  Dims sizes;
  for (int64_t i = 0; i < element_count(c.output_shape()); ++i) {
    const Dims& chosen = get_int(*condition, i % condition->size()) != 0 ? *x : *y;
    sizes.push_back(chosen[i % chosen.size()]);
  }
  c.set_sizes(0, std::move(sizes));
}

void where_reference(ReferenceContext& c) {
  const Tensor condition = broadcast_input(c, 0), x = broadcast_input(c, 1), y = broadcast_input(c, 2);
  Tensor& result = c.output();
  for (int64_t i = 0; i < result.size(); ++i) copy_elements(result, i, get_int(condition, i) != 0 ? x : y, i);
}

void where_error(ErrorContext& c) {
  if (c.is_exact_from(0) || !kNumbers.contains(c.dtype(1))) return is_exact(c);
  const Shape shape = c.output_shape();
  const Balls condition(c.bounded(0), shape), x(c.bounded(1), shape), y(c.bounded(2), shape);
  bound_each(c, [&](int64_t i) {
    const Ball chosen = (condition.mid(i) != 0 ? x : y)[i], other = (condition.mid(i) != 0 ? y : x)[i];
    if (condition.radius(i) == 0) return chosen;
    return Ball{chosen.mid, std::max(chosen.radius, float_distance(chosen.mid, other.mid) + other.radius)};
  });
}

}  // namespace

void add_logic_ops(OpRegistry& ops) {
  add_comparison(ops, {.name = "Equal", .since = 7, .types = kNumbers | kBool | kString, .shape = equal_shape},
                 [](std::partial_ordering order) { return std::is_eq(order); });
  add_comparison(ops, {.name = "Less", .since = 7, .types = kNumbers},
                 [](std::partial_ordering order) { return std::is_lt(order); });
  add_comparison(ops, {.name = "Greater", .since = 7, .types = kNumbers},
                 [](std::partial_ordering order) { return std::is_gt(order); });
  add_comparison(ops, {.name = "LessOrEqual", .since = 12, .types = kNumbers},
                 [](std::partial_ordering order) { return std::is_lteq(order); });
  add_comparison(ops, {.name = "GreaterOrEqual", .since = 12, .types = kNumbers},
                 [](std::partial_ordering order) { return std::is_gteq(order); });
  add_logic(ops, "And", [](int64_t a, int64_t b) { return a & b; });
  add_logic(ops, "Or", [](int64_t a, int64_t b) { return a | b; });
  add_logic(ops, "Xor", [](int64_t a, int64_t b) { return a ^ b; });
  ops.add({.name = "Where",
           .since = 9,
           .inputs = {3},
           .typed_input = 1,
           .shape = where_shape,
           .reference = where_reference,
           .error = where_error});
}

}  // namespace twinrun
