#include <algorithm>
#include <cmath>
#include <functional>

#include "backends/common/filter_recipe.h"
#include "backends/common/fused/fused.h"
#include "backends/common/fusions/matching.h"
#include "ops/nn/batch_norm.h"
#include "ops/nn/window.h"
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"

namespace twinrun {
namespace {

using namespace pattern;
using PerChannel = std::vector<double>;

bool has_constant_weights(const Node& conv) {
  return is_float32(conv.output()) && conv.output()->type.dims && is_float32(conv.input(1)) &&
         conv.input(1)->type.constant() != nullptr && is_per_channel_or_absent(conv.input(2), conv);
}

/// The Conv that gives y × scale + shift. An infinite factor would turn the products with zeros into NaN.
Outcome with_affine(Patch& p, const Node& conv, const PerChannel& scale, const PerChannel& shift,
                    NodeTest wants_recipe) {
  if (!std::ranges::all_of(scale, [](double factor) { return std::isfinite(factor); }))
    return decline("a factor is not finite");
  PerChannel bias = conv.input(2) != nullptr ? to_doubles(*conv.input(2)->type.constant()) : PerChannel(scale.size());
  for (size_t channel = 0; channel < bias.size(); ++channel)
    bias[channel] = bias[channel] * scale[channel] + shift[channel];
  Wire* weights = conv.input(1);
  if (std::ranges::any_of(scale, [](double factor) { return factor != 1; })) {
    const FilterRecipe recipe = FilterRecipe::of(*weights->type.constant()).times(scale);
    weights = p.constant(wants_recipe(conv) ? recipe.attached_to(recipe.make()) : recipe.make());
  }
  return p.add_like(conv, {conv.input(0), weights, p.constant(tensor_from(DType::f32, {std::ssize(bias)}, bias))});
}

Outcome fold_batch_norm(NodeTest wants_recipe, Patch& p) {
  const Node &conv = p.producer("y"), &norm = p.node();
  if (is_training(p) || !p.flag_attr("spatial", true) || norm.outputs.size() > 1)
    return decline("it does not use one stored statistic for each channel");
  const auto is_per_channel = [&](const Wire* wire) { return is_per_channel_or_absent(wire, conv); };
  if (!has_constant_weights(conv) || !std::all_of(norm.inputs.begin() + 1, norm.inputs.end(), is_per_channel)) {
    return decline("the weights are not float32 constants");
  }
  const auto parameter = [&](int input) { return to_doubles(*p.input(input)->type.constant()); };
  PerChannel scale = parameter(1), shift = parameter(2);
  const PerChannel mean = parameter(3), variance = parameter(4);
  for (size_t channel = 0; channel < scale.size(); ++channel) {
    scale[channel] /= std::sqrt(variance[channel] + p.float_attr("epsilon", 1e-5));
    shift[channel] -= mean[channel] * scale[channel];
  }
  return with_affine(p, conv, scale, shift, wants_recipe);
}

/// A Mul or Add by one constant for each channel, as a frozen BatchNormalization is exported.
Outcome fold_channel_constant(NodeTest wants_recipe, Patch& p) {
  const Node& conv = p.producer("y");
  const Tensor* constant = p["constant"]->type.constant();
  if (constant == nullptr || !has_constant_weights(conv)) return {};
  const int64_t channels = conv.input(1)->type.constant()->shape()[0];
  Shape per_channel(p["y"]->type.rank(), 1);
  per_channel[1] = channels;
  if (!broadcasts_into(to_dims(constant->shape()), to_dims(per_channel)))
    return decline("'{}' varies along more than the channels", p["constant"]->name);
  const PerChannel values = to_doubles(broadcast_to(*constant, per_channel));
  if (p.node().is("Mul") && std::ranges::count(values, 0.0) > 0)
    return decline("a factor of 0 would lose its product's sign");
  return p.node().is("Mul") ? with_affine(p, conv, values, PerChannel(channels, 0), wants_recipe)
                            : with_affine(p, conv, PerChannel(channels, 1), values, wants_recipe);
}

Outcome fuse_residual(Patch& p) {
  if (!is_float32(p["y"])) return decline("it is not float32");
  if (p.node().inputs.size() != 2 || !fits_into(p["addend"], p["y"]) ||
      p["addend"]->type.rank() != p["y"]->type.rank()) {
    return decline("'{}' may have another shape than the convolution", p["addend"]->name);
  }
  FusedNode fused(p.producer("y"));
  if (fused.inputs[kFusedAddend] != nullptr || has_any(p.producer("y"), {"activation"}))
    return decline("the convolution is full");
  fused.inputs[kFusedAddend] = p["addend"];
  return fused.add_to(p);
}

}  // namespace

RewritePass conv_fusions(NodeTest wants_recipe) {
  const Pattern conv = op("Conv").as("y"), addend = any("addend");
  return {
      {"fold-batch-norm", {op("BatchNormalization", {conv})}, std::bind_front(fold_batch_norm, wants_recipe)},
      {"fold-channel-constant",
       {conv * any("constant"), conv + any("constant")},
       std::bind_front(fold_channel_constant, wants_recipe)},
      {"fuse-conv-residual",
       {conv + addend, op("Sum", {conv, addend}), op("Sum", {addend, conv}), op("LowPrecisionConv").as("y") + addend},
       fuse_residual},
  };
}

}  // namespace twinrun
