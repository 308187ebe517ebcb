// Functions of one element, activations apart.
#include "ops/math/unary.h"

namespace twinrun {
namespace {

/// Without overflow for the lowest integer, which stays as it is.
int64_t negated(int64_t x) { return static_cast<int64_t>(0 - static_cast<uint64_t>(x)); }

void unary_predicate_shape(ShapeContext& c) {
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
  const auto error = [=](ErrorContext& c) {
    if (name == "Sign") return is_stepwise(c);
    if (name == "Relu" && is_float(c.dtype(0))) return bound_clamped(c, 0, kInfinity);
    real != nullptr ? bound_function(c, real, {}) : is_exact(c);
  };
  ops.add({.name = name,
           .attributes = kLegacyHint,
           .types = types,
           .shape = same_shape,
           .reference = reference,
           .error = error});
}

/// The usual formula for erf is 1 less a product.
constexpr Accuracy kErrorFunction{.relative = 16, .absolute = 12};
constexpr Accuracy kPeriodic{.relative = 16, .absolute = 4, .of_argument = 2};

void add_rounding(OpRegistry& ops, std::string_view name, int since, double (*function)(double)) {
  ops.add({.name = name,
           .since = since,
           .attributes = since == 1 ? kLegacyHint : "",
           .types = kFloats,
           .shape = same_shape,
           .reference = [function](ReferenceContext& c) { map_doubles(c, function); },
           .error = [](ErrorContext& c) { is_stepwise(c); }});
}

/// For IsNaN and IsInf.
void classification_error(ErrorContext& c) {
  const Balls x(c.bounded(0));
  const double largest = Rounding(c.dtype(0)).largest;
  bound_each(c, [&](int64_t i) { return Ball{0, x[i].radius > 0 && !(x[i].magnitude() <= largest) ? 1.0 : 0}; });
  c.bound().tipping = Tipping::edge;
}

double hyperbolic_tangent(double x) { return std::tanh(x); }

/// Inside a step, 1 + tanh(x) may be computed as a sigmoid, whose error does not vanish with x.
void tanh_error(ErrorContext& c) {
  const auto is_addition = [](const Node* reader) { return reader->is("Add"); };
  const bool is_added_to = c.has_output(0) && std::ranges::any_of(c.node().output()->consumers, is_addition);
  bound_function(c, hyperbolic_tangent, is_added_to && !c.is_exact_from(0) ? kSaturating : kLibrary);
}

void add_sinusoid(OpRegistry& ops, std::string_view name, double (*function)(double)) {
  const auto error = [function](ErrorContext& c) {
    const Balls x(c.bounded(0));
    bound_each(c, [&, rounding = c.rounding()](int64_t i) {
      const Ball y = rounding.apply(function, x[i], kPeriodic);
      // Over more than a period, the points that are probed could all be at one phase.
      const bool covers_period = x[i].radius + kPeriodic.of_argument * rounding.working_unit * std::abs(x[i].mid) > 3;
      return covers_period && std::isfinite(y.mid) ? Ball{y.mid, y.radius + 1 + std::abs(y.mid)} : y;
    });
  };
  ops.add({.name = name,
           .since = 7,
           .types = kFloats,
           .shape = same_shape,
           .reference = [function](ReferenceContext& c) { map_doubles(c, function); },
           .error = error});
}

}  // namespace

void add_unary_ops(OpRegistry& ops) {
  add_function(ops, "Acos", 7, std::acos);
  add_function(ops, "Acosh", 9, std::acosh);
  add_function(ops, "Asin", 7, std::asin);
  add_function(ops, "Asinh", 9, std::asinh);
  add_function(ops, "Atan", 7, std::atan);
  add_function(ops, "Atanh", 9, std::atanh);
  add_rounding(ops, "Ceil", 1, std::ceil);
  add_sinusoid(ops, "Cos", std::cos);
  add_function(ops, "Cosh", 9, std::cosh, kExponential);
  add_function(ops, "Erf", 9, std::erf, kErrorFunction, kNumbers);
  add_function(ops, "Exp", 1, std::exp, kExponential);
  add_rounding(ops, "Floor", 1, std::floor);
  add_function(ops, "Log", 1, std::log);
  add_function(ops, "Reciprocal", 1, [](double x) { return 1 / x; }, {.relative = 4, .has_poles = true});
  add_rounding(ops, "Round", 11, std::nearbyint);
  add_sinusoid(ops, "Sin", std::sin);
  add_function(ops, "Sinh", 9, std::sinh, kExponential);
  add_function(ops, "Sqrt", 1, std::sqrt, {.relative = 4});
  add_function(ops, "Tan", 7, std::tan, {.relative = 16, .of_argument = 2, .has_poles = true});
  ops.add({.name = "Tanh",
           .attributes = kLegacyHint,
           .types = kFloats,
           .shape = same_shape,
           .reference = [](ReferenceContext& c) { map_doubles(c, hyperbolic_tangent); },
           .error = tanh_error});
  add_function(ops, "Not", 1, [](double x) { return 1 - x; }, {}, kBool);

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
           .shape = unary_predicate_shape,
           .reference = [](ReferenceContext& c) { map_doubles(c, [](double x) { return std::isnan(x); }); },
           .error = classification_error});
  ops.add({.name = "IsInf",
           .since = 10,
           .attributes = "detect_negative detect_positive",
           .types = kFloats | kTinyFloats,
           .shape = unary_predicate_shape,
           .reference = is_inf_reference,
           .error = classification_error});
}

}  // namespace twinrun
