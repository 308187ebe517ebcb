// Functions of one element, activations apart.
#include "ops/math/unary.h"

namespace twinrun {
namespace {

/// Without overflow for the lowest integer, which stays as it is.
int64_t negated(int64_t x) { return static_cast<int64_t>(0 - static_cast<uint64_t>(x)); }

void predicate_shape(ShapeContext& c) {
  c.set_dtype(0, DType::boolean);
  same_shape(c);
}

void is_inf_reference(ReferenceContext& c) {
  const bool negative = c.flag_attr("detect_negative", true), positive = c.flag_attr("detect_positive", true);
  map_doubles(c, [&](double x) { return std::isinf(x) && (x < 0 ? negative : positive); });
}

/// For an operator that must be exact on 64-bit integers.
void add_exact(OpRegistry& ops, std::string_view name, TypeSet types, double (*real)(double),
               int64_t (*integer)(int64_t, bool)) {
  const auto reference = [=](ReferenceContext& c) {
    if (is_float(c.dtype(0))) return map_doubles(c, real);
    std::vector<int64_t> values = c.ints(0);
    for (int64_t& x : values) x = integer(x, is_unsigned(c.dtype(0)));
    c.store(0, values);
  };
  ops.add({.name = name, .attributes = kLegacyHint, .types = types, .shape = same_shape, .reference = reference});
}

}  // namespace

void add_unary_ops(OpRegistry& ops) {
  add_function(ops, "Acos", 7, std::acos);
  add_function(ops, "Acosh", 9, std::acosh);
  add_function(ops, "Asin", 7, std::asin);
  add_function(ops, "Asinh", 9, std::asinh);
  add_function(ops, "Atan", 7, std::atan);
  add_function(ops, "Atanh", 9, std::atanh);
  add_function(ops, "Ceil", 1, std::ceil);
  add_function(ops, "Cos", 7, std::cos);
  add_function(ops, "Cosh", 9, std::cosh);
  add_function(ops, "Erf", 9, std::erf, kNumbers);
  add_function(ops, "Exp", 1, std::exp);
  add_function(ops, "Floor", 1, std::floor);
  add_function(ops, "Log", 1, std::log);
  add_function(ops, "Reciprocal", 1, [](double x) { return 1 / x; });
  add_function(ops, "Round", 11, std::nearbyint);
  add_function(ops, "Sin", 7, std::sin);
  add_function(ops, "Sinh", 9, std::sinh);
  add_function(ops, "Sqrt", 1, std::sqrt);
  add_function(ops, "Tan", 7, std::tan);
  add_function(ops, "Tanh", 1, std::tanh);
  add_function(ops, "Not", 1, [](double x) { return 1 - x; }, kBool);

  add_exact(ops, "Abs", kNumbers, std::fabs,
            [](int64_t x, bool no_sign) { return x < 0 && !no_sign ? negated(x) : x; });
  add_exact(
      ops, "Neg", kFloats | kSignedIntegers, [](double x) { return -x; }, [](int64_t x, bool) { return negated(x); });
  add_exact(
      ops, "Sign", kNumbers, [](double x) { return x > 0   ? 1
                                                   : x < 0 ? -1
                                                           : x; },
      [](int64_t x, bool no_sign) -> int64_t { return x == 0             ? 0
                                                      : x > 0 || no_sign ? 1
                                                                         : -1; });
  add_exact(
      ops, "Relu", kFloats | kSignedIntegers, [](double x) { return x < 0 ? 0 : x; },
      [](int64_t x, bool) { return std::max<int64_t>(x, 0); });
  add_exact(ops, "BitwiseNot", kIntegers, nullptr, [](int64_t x, bool) { return ~x; });

  ops.add({.name = "IsNaN",
           .since = 9,
           .types = kFloats | kTinyFloats,
           .shape = predicate_shape,
           .reference = [](ReferenceContext& c) { map_doubles(c, [](double x) { return std::isnan(x); }); }});
  ops.add({.name = "IsInf",
           .since = 10,
           .attributes = "detect_negative detect_positive",
           .types = kFloats | kTinyFloats,
           .shape = predicate_shape,
           .reference = is_inf_reference});
}

}  // namespace twinrun
