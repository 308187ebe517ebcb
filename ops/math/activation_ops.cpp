// Activation functions.
#include <numbers>

#include "ops/math/unary.h"

namespace twinrun {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return max_or_nan(x, 0) + std::log1p(std::exp(-std::abs(x))); }
double clamped(double x, double low, double high) { return min_or_nan(max_or_nan(x, low), high); }

void gelu_shape(ShapeContext& c) {
  c.choice_attr("approximate", {"none", "tanh"});
  same_shape(c);
}

double gelu(double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }

/// (1 + tanh(u)) / 2 as a sigmoid, which does not cancel for a negative x.
double tanh_gelu(double x) {
  return x / (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

auto gelu_of(const NodeView& node) { return node.string_attr("approximate", "none") == "none" ? gelu : tanh_gelu; }

void clip_shape(ShapeContext& c) {
  c.require_same_type({0, 1, 2});
  same_shape(c);
  for (int bound : {1, 2}) {
    if (c.has_input(bound) && product(c.dims(bound)).conflicts_with(1))
      c.fail("the bound '{}' must be a scalar", c.input_name(bound));
  }
}

/// Where the bounds cross, the upper one wins.
auto clip_of(const ShapeContext& c) {
  const double unbounded = c.opset() < 11 ? std::numeric_limits<float>::max() : kInfinity;
  const double low = c.has_input(1) ? c.scalar(1) : c.float_attr("min", -unbounded);
  const double high = c.has_input(2) ? c.scalar(2) : c.float_attr("max", unbounded);
  return [=](double x) { return clamped(x, low, high); };
}

/// The result moves no further than the furthest of its inputs does.
void clip_error(ErrorContext& c) {
  const double low = clip_of(c)(-kInfinity), high = clip_of(c)(kInfinity);
  if (c.is_exact_from(1))
    return is_float(c.dtype(0)) && low <= high ? bound_clamped(c, low, high) : bound_function(c, clip_of(c), {});
  double limits = 0;
  for (int bound : {1, 2}) limits = std::max(limits, c.has_input(bound) ? Balls(c.bounded(bound))[0].radius : 0);
  const Balls x(c.bounded(0));
  bound_each(c, [&, clip = clip_of(c)](int64_t i) { return Ball{clip(x.mid(i)), std::max(x[i].radius, limits)}; });
}

void clip_reference(ReferenceContext& c) {
  if (is_float(c.dtype(0))) return map_doubles(c, clip_of(c));
  const auto less = [&](int64_t a, int64_t b) {
    return is_unsigned(c.dtype(0)) ? static_cast<uint64_t>(a) < static_cast<uint64_t>(b) : a < b;
  };
  std::vector<int64_t> values = c.ints(0);
  for (int64_t& x : values) {
    if (c.has_input(1)) x = std::max(x, c.int_scalar(1), less);
    if (c.has_input(2)) x = std::min(x, c.int_scalar(2), less);
  }
  c.store(0, values);
}

struct Parameter {
  std::string_view name;
  double fallback = 0;
};

void add_parametric(OpRegistry& ops, OpDef def, Parameter first, Parameter second, const Accuracy& accuracy,
                    double (*function)(double, double, double)) {
  if (def.types.contains(kAllTypes)) def.types = kFloats;
  def.shape = same_shape;
  def.reference = [=](ReferenceContext& c) {
    const double a = c.float_attr(first.name, first.fallback), b = c.float_attr(second.name, second.fallback);
    map_doubles(c, [&](double x) { return function(x, a, b); });
  };
  def.error = [=](ErrorContext& c) {
    const double a = c.float_attr(first.name, first.fallback), b = c.float_attr(second.name, second.fallback);
    // The differences that cancel are scaled by the parameters.
    Accuracy scaled = accuracy;
    scaled.absolute *= std::max(1.0, std::abs(a)) * std::max(1.0, std::abs(b));
    bound_function(c, [&](double x) { return function(x, a, b); }, scaled);
  };
  ops.add(std::move(def));
}

/// Its tiny results are as exact as any, but a plug-in may use a rational function, whose error does not vanish with
/// them.
void add_saturating(OpRegistry& ops, std::string_view name, double (*function)(double)) {
  const auto error = [function](ErrorContext& c) {
    const Method* method = c.setting().method;
    bound_function(c, function, method != nullptr && method->takes_liberties ? kSaturating : kExponential);
  };
  ops.add({.name = name,
           .attributes = kLegacyHint,
           .types = kFloats,
           .shape = same_shape,
           .reference = [function](ReferenceContext& c) { map_doubles(c, function); },
           .error = error});
}

}  // namespace

void add_activation_ops(OpRegistry& ops) {
  add_saturating(ops, "Sigmoid", sigmoid);
  add_saturating(ops, "Softplus", softplus);
  add_function(ops, "Softsign", 1, [](double x) { return x / (1 + std::abs(x)); });
  add_function(ops, "HardSwish", 14, [](double x) { return x * clamped(x / 6 + 0.5, 0, 1); }, kGated);
  add_function(ops, "Mish", 18, [](double x) { return x * std::tanh(softplus(x)); }, kGated);

  add_parametric(ops, {.name = "LeakyRelu", .attributes = "alpha consumed_inputs"}, {"alpha", 0.01}, {},
                 {.relative = 1}, [](double x, double alpha, double) { return x < 0 ? alpha * x : x; });
  add_parametric(ops, {.name = "Elu", .attributes = "alpha consumed_inputs"}, {"alpha", 1}, {}, kSaturating,
                 [](double x, double alpha, double) { return x < 0 ? alpha * std::expm1(x) : x; });
  add_parametric(ops, {.name = "Celu", .since = 12, .attributes = "alpha"}, {"alpha", 1}, {},
                 {.relative = 16, .absolute = 8, .of_argument = 2}, [](double x, double alpha, double) {
                   return max_or_nan(x, 0) + min_or_nan(alpha * std::expm1(x / alpha), 0);
                 });
  const auto selu = [](double x, double alpha, double gamma) { return gamma * (x <= 0 ? alpha * std::expm1(x) : x); };
  add_parametric(ops, {.name = "Selu", .attributes = "alpha gamma consumed_inputs"}, {"alpha", 1.6732},
                 {"gamma", 1.0507}, kSaturating, selu);
  add_parametric(ops, {.name = "Selu", .since = 6, .attributes = "alpha gamma"}, {"alpha", 1.67326319217681884765625},
                 {"gamma", 1.05070102214813232421875}, kSaturating, selu);
  add_parametric(ops, {.name = "HardSigmoid", .attributes = "alpha beta consumed_inputs"}, {"alpha", 0.2},
                 {"beta", 0.5}, {.relative = 2, .absolute = 2},
                 [](double x, double alpha, double beta) { return clamped(alpha * x + beta, 0, 1); });
  add_parametric(ops, {.name = "Swish", .since = 24, .attributes = "alpha"}, {"alpha", 1}, {}, kGated,
                 [](double x, double alpha, double) { return x * sigmoid(alpha * x); });
  // The standard defines these two by comparisons, which make 0 of a NaN.
  add_parametric(ops, {.name = "ThresholdedRelu", .attributes = "alpha"}, {"alpha", 1}, {}, {},
                 [](double x, double alpha, double) { return x > alpha ? x : 0; });
  add_parametric(ops, {.name = "Shrink", .since = 9, .attributes = "bias lambd", .types = kNumbers}, {"bias", 0},
                 {"lambd", 0.5}, {.relative = 1}, [](double x, double bias, double lambd) {
                   return x < -lambd ? x + bias : x > lambd ? x - bias : 0;
                 });

  ops.add({.name = "Gelu",
           .since = 20,
           .attributes = "approximate",
           .types = kFloats,
           .shape = gelu_shape,
           .reference = [](ReferenceContext& c) { map_doubles(c, gelu_of(c)); },
           .error = [](ErrorContext& c) { bound_function(c, gelu_of(c), kGated); }});
  ops.add({.name = "Clip",
           .attributes = "min max consumed_inputs",
           .types = kFloats,
           .shape = same_shape,
           .reference = clip_reference,
           .error = clip_error});
  ops.add({.name = "Clip",
           .since = 11,
           .inputs = {1, 3},
           .types = kNumbers,
           .shape = clip_shape,
           .reference = clip_reference,
           .error = clip_error});
}

}  // namespace twinrun
