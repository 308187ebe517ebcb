#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/common/fusions/matching.h"
#include "runtime/core/elements.h"

namespace twinrun {
namespace {

using namespace pattern;

/// The pattern's scalars may have rank 1, which would widen a scalar x.
Outcome replace_by_unary(Patch& p, std::string_view name, Attributes attributes = {}) {
  if (!is_float32(p["x"])) return decline("it is not float32");
  if (p["x"]->type.rank() < 1) return decline("'{}' may be a scalar", p["x"]->name);
  return p.add(name, {p["x"]}, std::move(attributes));
}

/// x × (1 + t) / 2, in each order in which exporters multiply.
void add_gelu_forms(std::vector<Pattern>& patterns, const Pattern& t) {
  const Pattern x = any("x"), gate = t + scalar(1), half = scalar(0.5);
  patterns.insert(patterns.end(), {(x * gate) * half, (x * half) * gate, x * (gate * half)});
}

Rewrite gelu() {
  const Pattern x = any("x");
  Rewrite rewrite{.name = "fuse-gelu"};
  for (const Pattern& scaled : {x / scalar(std::numbers::sqrt2), x * scalar(1 / std::numbers::sqrt2)})
    add_gelu_forms(rewrite.patterns, op("Erf", {scaled}));
  for (const Pattern& cube : {op("Pow", {x, scalar(3)}), (x * x) * x}) {
    add_gelu_forms(rewrite.patterns,
                   op("Tanh", {(x + cube * scalar(0.044715)) * scalar(std::sqrt(2 / std::numbers::pi))}).as("tanh"));
  }
  rewrite.apply = [](Patch& p) {
    return replace_by_unary(p, "Gelu", {{"approximate", p["tanh"] != nullptr ? "tanh" : "none"}});
  };
  return rewrite;
}

Rewrite swish() {
  return {"fuse-swish", {any("x") * op("Sigmoid", {any("x")})}, [](Patch& p) { return replace_by_unary(p, "Swish"); }};
}

/// x × clip(x + 3, 0, 6) / 6, or x × HardSigmoid(x) with the same slope.
Rewrite hard_swish() {
  const Pattern x = any("x"), clipped = op("Clip", {x + scalar(3)}).as("gate"), six = scalar(6);
  const auto apply = [](Patch& p) -> Outcome {
    const std::optional<Chain::Link> gate = link_of(p.producer("gate"));
    const auto [alpha, beta] = p.producer("gate").is("Clip") ? std::pair(0.0F, 6.0F) : std::pair(1.0F / 6, 0.5F);
    if (!gate || gate->alpha != alpha || gate->beta != beta) return {};
    return replace_by_unary(p, "HardSwish");
  };
  return {"fuse-hard-swish", {(x * clipped) / six, x * (clipped / six), x * op("HardSigmoid", {x}).as("gate")}, apply};
}

/// The first axis of a ReduceMean that keeps its axes and runs over the last ones; otherwise nothing.
std::optional<int> first_of_last_axes(const Node& mean) {
  const NodeView view(mean);
  const int rank = mean.input(0)->type.rank();
  const Tensor* given = mean.input(1) != nullptr ? mean.input(1)->type.constant() : nullptr;
  if (rank < 1 || !view.flag_attr("keepdims", true) || (mean.input(1) != nullptr && given == nullptr))
    return std::nullopt;
  Shape axes = given != nullptr ? to_ints(*given) : view.ints_attr("axes");
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  std::ranges::sort(axes);
  const bool is_run = !axes.empty() && std::ranges::adjacent_find(axes) == axes.end() && axes.front() >= 0 &&
                      axes.back() == rank - 1 && axes.front() + std::ssize(axes) == rank;
  return is_run ? std::optional(static_cast<int>(axes.front())) : std::nullopt;
}

Outcome replace_by_normalization(Patch& p) {
  Wire* x = p["x"];
  if (!is_float32(x)) return decline("it is not float32");
  const std::optional<int> axis = first_of_last_axes(p.producer("variance"));
  const bool subtracts_mean = p["mean"] != nullptr;
  if (!axis || (subtracts_mean && first_of_last_axes(p.producer("mean")) != axis))
    return decline("its means are not kept over the last axes");
  const std::optional<double> epsilon = scalar_beside(p["epsilon"], x);
  if (!epsilon) return decline("epsilon is not a constant number");
  const std::optional<Shape> row = to_shape(Dims(x->type.dims->begin() + *axis, x->type.dims->end()));
  if (!row) return decline("the length of a row is not known");
  Wire* ones = p.constant(broadcast_to(tensor_from(DType::f32, {}, {1}), *row));
  return p.add(subtracts_mean ? "LayerNormalization" : "RMSNormalization", {x, ones},
               {{"axis", int64_t{*axis}}, {"epsilon", *epsilon}});
}

/// `value` over the root of its mean square, in each way in which exporters divide.
std::vector<Pattern> normalized(const Pattern& value) {
  std::vector<Pattern> patterns;
  for (const Pattern& square : {op("Pow", {value, scalar(2)}), value * value}) {
    const Pattern deviation = op("Sqrt", {op("ReduceMean", {square}).as("variance") + any("epsilon")});
    patterns.insert(patterns.end(),
                    {value / deviation, value * (scalar(1) / deviation), value * op("Reciprocal", {deviation})});
  }
  return patterns;
}

/// A constant whose shape, less leading ones, is that of the normalization's scale.
bool spans_one_row(const Wire* parameter, const Node& norm) {
  const Tensor *given = parameter->type.constant(), *scale = norm.input(1)->type.constant();
  return given != nullptr && scale != nullptr && given->size() == scale->size() && given->rank() >= scale->rank() &&
         given->rank() <= norm.input(0)->type.rank() &&
         std::equal(scale->shape().rbegin(), scale->shape().rend(), given->shape().rbegin());
}

Outcome fold_into_normalization(Patch& p) {
  const Node& norm = p.producer("y");
  if (!is_float32(p["y"]) || norm.outputs.size() > 1 || norm.input(2) != nullptr) return {};
  if (!spans_one_row(p["parameter"], norm))
    return decline("'{}' is not a constant with the shape of one row", p["parameter"]->name);
  if (p.node().is("Add")) return p.add_like(norm, {norm.input(0), norm.input(1), p["parameter"]});
  const std::vector<double> scale = to_doubles(*norm.input(1)->type.constant());
  if (std::ranges::any_of(scale, [](double factor) { return factor != 1; })) return decline("it has a scale already");
  return p.add_like(norm, {norm.input(0), p["parameter"]});
}

}  // namespace

RewritePass compound_operators() {
  const Pattern layer_norm = op("LayerNormalization").as("y"), parameter = any("parameter");
  return {
      gelu(),
      swish(),
      hard_swish(),
      {"fuse-layer-norm", normalized((any("x") - op("ReduceMean", {any("x")}).as("mean")).as("centred")),
       replace_by_normalization},
      {"fuse-rms-norm", normalized(any("x")), replace_by_normalization},
      {"fold-norm-parameters",
       {layer_norm * parameter, layer_norm + parameter, op("RMSNormalization").as("y") * parameter},
       fold_into_normalization},
  };
}

}  // namespace twinrun
