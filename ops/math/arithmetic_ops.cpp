// Arithmetic on two or more tensors. Integers wrap, and never pass through floating point.
#include "ops/math/arithmetic_errors.h"
#include "ops/math/broadcast.h"
#include "ops/math/unary.h"
#include "runtime/graph/expansion.h"

namespace twinrun {
namespace {

using Real = double (*)(double, double);
/// On bit patterns, which are those of int64 if `is_signed`.
using Integer = uint64_t (*)(uint64_t a, uint64_t b, bool is_signed);
using Symbolic = Dim (*)(const Dim&, const Dim&);

int64_t with_sign(uint64_t bits) { return static_cast<int64_t>(bits); }
bool less(uint64_t a, uint64_t b, bool is_signed) { return is_signed ? with_sign(a) < with_sign(b) : a < b; }

uint64_t quotient(uint64_t a, uint64_t b, bool is_signed) {
  if (b == 0) throw std::domain_error("an integer is divided by zero");
  if (!is_signed) return a / b;
  return with_sign(b) == -1 ? 0 - a : with_sign(a) / with_sign(b);
}

uint64_t truncated_remainder(uint64_t a, uint64_t b, bool is_signed) { return a - quotient(a, b, is_signed) * b; }

uint64_t floored_remainder(uint64_t a, uint64_t b, bool is_signed) {
  const uint64_t rest = truncated_remainder(a, b, is_signed);
  return is_signed && rest != 0 && (with_sign(rest) < 0) != (with_sign(b) < 0) ? rest + b : rest;
}

double floored_fmod(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

std::vector<double> fold_doubles(const ReferenceContext& c, Real real) {
  std::vector<double> result = to_doubles(broadcast_input(c, 0));
  for (int input = 1; input < c.input_count(); ++input) {
    std::ranges::transform(result, to_doubles(broadcast_input(c, input)), result.begin(), real);
  }
  return result;
}

void fold(ReferenceContext& c, Real real, Integer integer) {
  if (is_float(c.dtype(0))) return c.store(0, fold_doubles(c, real));
  const bool is_signed = !is_unsigned(c.dtype(0));
  std::vector<int64_t> result = to_ints(broadcast_input(c, 0));
  for (int input = 1; input < c.input_count(); ++input) {
    std::ranges::transform(result, to_ints(broadcast_input(c, input)), result.begin(),
                           [&](int64_t a, int64_t b) { return with_sign(integer(a, b, is_signed)); });
  }
  c.store(0, result);
}

void same_type_shape(ShapeContext& c) {
  for (int i = 1; i < c.input_count(); ++i) c.require_same_type({0, i});
  broadcast_shape(c);
}

/// Follows arithmetic on sizes, as long as no symbol can turn negative, as one may by wrapping in int32.
void follow_sizes(ShapeContext& c, Symbolic symbolic) {
  if (c.dtype(0) != DType::i64) return;
  const std::optional<Dims> a = known_sizes(c, 0), b = known_sizes(c, 1);
  if (!a || !b || (c.type(0).constant() != nullptr && c.type(1).constant() != nullptr)) return;
  Dims sizes;
  for (int64_t i = 0; i < element_count(c.output_shape()); ++i) {
    const Dim &x = (*a)[i % a->size()], &y = (*b)[i % b->size()];
    const auto is_negative = [](const Dim& dim) { return dim.is_number() && dim.number() < 0; };
    if (!(x.is_number() && y.is_number()) && (is_negative(x) || is_negative(y))) return;
    sizes.push_back(symbolic(x, y));
  }
  c.set_sizes(0, std::move(sizes));
}

void add_binary(OpRegistry& ops, std::string_view name, void (*error)(ErrorContext&), Real real, Integer integer,
                Symbolic symbolic = nullptr) {
  const auto shape = [=](ShapeContext& c) {
    same_type_shape(c);
    if (symbolic != nullptr) follow_sizes(c, symbolic);
  };
  add_legacy_broadcast(ops, name, kNumbers);
  ops.add({.name = name,
           .since = 7,
           .inputs = {2},
           .types = kNumbers,
           .shape = shape,
           .reference = [=](ReferenceContext& c) { fold(c, real, integer); },
           .error = error});
}

void add_variadic(OpRegistry& ops, std::string_view name, TypeSet types, void (*error)(ErrorContext&),
                  std::function<void(ReferenceContext&)> reference) {
  ops.add({.name = name,
           .inputs = {1, kMany},
           .attributes = kLegacyHint,
           .types = types,
           .shape = same_type_shape,
           .reference = std::move(reference),
           .error = error});
}

void add_bitwise(OpRegistry& ops, std::string_view name, Integer integer) {
  ops.add({.name = name,
           .since = 18,
           .inputs = {2},
           .types = kIntegers,
           .shape = same_type_shape,
           .reference = [=](ReferenceContext& c) { fold(c, nullptr, integer); }});
}

void mean_reference(ReferenceContext& c) {
  std::vector<double> sums = fold_doubles(c, [](double a, double b) { return a + b; });
  for (double& sum : sums) sum /= c.input_count();
  c.store(0, sums);
}

void mod_reference(ReferenceContext& c) {
  if (c.flag_attr("fmod")) return fold(c, std::fmod, truncated_remainder);
  fold(c, floored_fmod, floored_remainder);
}

void shift_reference(ReferenceContext& c) {
  c.string_attr("direction");
  if (c.choice_attr("direction", {"LEFT", "RIGHT"}) == 0) {
    return fold(c, nullptr, [](uint64_t a, uint64_t b, bool) { return b < 64 ? a << b : 0; });
  }
  fold(c, nullptr, [](uint64_t a, uint64_t b, bool) { return b < 64 ? a >> b : 0; });
}

uint64_t integer_power(uint64_t base, uint64_t exponent, bool /*is_signed*/) {
  // A negative power is a fraction, which truncates to 0 unless the base is 1 or -1.
  if (with_sign(exponent) < 0 && base != 1 && with_sign(base) != -1) return 0;
  uint64_t result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

void pow_shape(ShapeContext& c) {
  c.require_type(1, kNumbers);
  broadcast_shape(c);
}

void pow_reference(ReferenceContext& c) {
  if (is_float(c.dtype(1))) return c.store(0, fold_doubles(c, std::pow));
  fold(c, std::pow, integer_power);
}

void prelu_shape(ShapeContext& c) {
  c.require_same_type({0, 1});
  same_shape(c);
  c.require_broadcasts_to(1, c.dims(0));
}

void prelu_reference(ReferenceContext& c) {
  fold(
      c, [](double x, double slope) { return x < 0 ? x * slope : x; },
      [](uint64_t x, uint64_t slope, bool is_signed) { return less(x, 0, is_signed) ? x * slope : x; });
}

/// Before opset 7, a vector of slopes had one for each channel.
std::vector<Wire*> expand_legacy_prelu(Expansion& e) {
  Wire *x = e.input(0), *slope = e.input(1);
  if (slope->type.rank() == 1 && x->type.rank() > 2) {
    std::vector<int64_t> shape(x->type.rank() - 1, 1);
    shape[0] = -1;
    slope = e.add("Reshape", {slope, e.ints(shape)});
  }
  return {e.add("PRelu", {x, slope})};
}

}  // namespace

void add_arithmetic_ops(OpRegistry& ops) {
  const Real plus = [](double a, double b) { return a + b; };
  add_binary(
      ops, "Add", add_error, plus, [](uint64_t a, uint64_t b, bool) { return a + b; },
      [](const Dim& a, const Dim& b) { return a + b; });
  add_binary(
      ops, "Sub", subtract_error, [](double a, double b) { return a - b; },
      [](uint64_t a, uint64_t b, bool) { return a - b; });
  add_binary(
      ops, "Mul", multiply_error, [](double a, double b) { return a * b; },
      [](uint64_t a, uint64_t b, bool) { return a * b; }, [](const Dim& a, const Dim& b) { return a * b; });
  add_binary(
      ops, "Div", divide_error, [](double a, double b) { return a / b; }, quotient,
      [](const Dim& a, const Dim& b) { return a / b; });

  add_variadic(ops, "Sum", kFloats, sum_error, [=](ReferenceContext& c) { fold(c, plus, nullptr); });
  add_variadic(ops, "Mean", kFloats, mean_error, mean_reference);
  add_variadic(ops, "Max", kNumbers, max_error, [](ReferenceContext& c) {
    fold(c, max_or_nan, [](uint64_t a, uint64_t b, bool is_signed) { return less(a, b, is_signed) ? b : a; });
  });
  add_variadic(ops, "Min", kNumbers, min_error, [](ReferenceContext& c) {
    fold(c, min_or_nan, [](uint64_t a, uint64_t b, bool is_signed) { return less(a, b, is_signed) ? a : b; });
  });

  add_bitwise(ops, "BitwiseAnd", [](uint64_t a, uint64_t b, bool) { return a & b; });
  add_bitwise(ops, "BitwiseOr", [](uint64_t a, uint64_t b, bool) { return a | b; });
  add_bitwise(ops, "BitwiseXor", [](uint64_t a, uint64_t b, bool) { return a ^ b; });
  ops.add({.name = "BitShift",
           .since = 11,
           .inputs = {2},
           .attributes = "direction",
           .types = kUnsignedIntegers,
           .shape = same_type_shape,
           .reference = shift_reference});
  ops.add({.name = "Mod",
           .since = 10,
           .inputs = {2},
           .attributes = "fmod",
           .types = kNumbers,
           .shape = same_type_shape,
           .reference = mod_reference,
           .error = mod_error});
  add_legacy_broadcast(ops, "Pow", kFloats);
  ops.add({.name = "Pow",
           .since = 7,
           .inputs = {2},
           .types = kFloats | kIndices,
           .shape = pow_shape,
           .reference = pow_reference,
           .error = pow_error});
  ops.add({.name = "PRelu", .inputs = {2}, .attributes = kLegacyHint, .types = kFloats, .expand = expand_legacy_prelu});
  ops.add({.name = "PRelu",
           .since = 7,
           .inputs = {2},
           .types = kNumbers,
           .shape = prelu_shape,
           .reference = prelu_reference,
           .error = prelu_error});
}

}  // namespace twinrun
