#include "ops/nn/batch_norm.h"

#include "ops/common/error_rules.h"
#include "ops/common/matmul_error.h"
#include "ops/common/op.h"
#include "ops/nn/moments.h"

namespace twinrun {
namespace {

enum Input : uint8_t { kScale = 1, kBias, kMean, kVariance };

void batch_norm_shape(ShapeContext& c) {
  for (int statistic = 1; statistic < c.output_count(); ++statistic)
    c.set_type(statistic, c.type(kMean).without_value());
  if (c.output_count() > 1 && !is_training(c)) c.fail("it has outputs for statistics, but is not in training mode");
  same_shape(c);
  c.require_rank(0, 1, kMany);
  // With spatial = 0, every position of a channel has parameters of its own.
  const Dims& x = c.dims(0);
  const Dims parameters =
      x.size() == 1 ? Dims{1} : Dims(x.begin() + 1, c.flag_attr("spatial", true) ? x.begin() + 2 : x.end());
  for (int input = kScale; input <= kVariance; ++input) {
    c.require_type(input, kFloats);
    c.require_dims(input, parameters);
  }
}

void batch_norm_reference(ReferenceContext& c) {
  std::vector<double> y = c.doubles(0), mean = c.doubles(kMean), variance = c.doubles(kVariance);
  const std::vector<double> scale = c.doubles(kScale), bias = c.doubles(kBias);
  const size_t features = scale.size(), run = y.empty() ? 1 : y.size() / c.shape(0)[0] / features;
  if (is_training(c)) {
    std::vector<std::vector<double>> samples(features);
    for (size_t i = 0; i < y.size(); ++i) samples[i / run % features].push_back(y[i]);
    const double momentum = c.float_attr("momentum", 0.9);
    std::vector<double> running_mean(features), running_variance(features);
    for (size_t f = 0; f < features; ++f) {
      const Moments batch = moments_of(samples[f]);
      running_mean[f] = momentum * std::exchange(mean[f], batch.mean) + (1 - momentum) * batch.mean;
      running_variance[f] = momentum * std::exchange(variance[f], batch.variance) + (1 - momentum) * batch.variance;
    }
    c.store(1, running_mean);
    c.store(2, running_variance);
    c.store(3, mean);
    c.store(4, variance);
  }
  const double epsilon = c.float_attr("epsilon", 1e-5);
  for (size_t i = 0; i < y.size(); ++i) {
    const size_t f = i / run % features;
    y[i] = (y[i] - mean[f]) / std::sqrt(variance[f] + epsilon) * scale[f] + bias[f];
  }
  c.store(0, y);
}

/// Implementations compute x × factor + shift, and fold both into a convolution that comes before.
void batch_norm_error(ErrorContext& c) {
  if (is_training(c)) return c.use_coarse_rule();
  constexpr double kRoundings = 8;
  const Rounding rounding = c.rounding();
  const Balls x(c.bounded(0)), scale(c.bounded(kScale)), bias(c.bounded(kBias)), mean(c.bounded(kMean)),
      variance(c.bounded(kVariance));
  const Ball epsilon{c.float_attr("epsilon", 1e-5)};
  std::vector<Ball> deviations(scale.size());
  for (int64_t f = 0; f < scale.size(); ++f) deviations[f] = square_root(variance[f] + epsilon);
  const int64_t run = x.size() == 0 ? 1 : x.size() / c.shape(0)[0] / scale.size();
  const double addend_roundings = c.bounded(0).spread.addend_roundings;
  bound_each(c, [&](int64_t i) {
    const int64_t f = i / run % scale.size();
    const Ball factor = scale[f] / deviations[f];
    Ball y = (x[i] + -mean[f]) * factor + bias[f];
    if (!std::isfinite(y.mid)) return y;
    const double shift = bias.mid(f) - mean.mid(f) * factor.mid;
    const double sizes = (std::abs(x.mid(i)) + std::abs(mean.mid(f))) * std::abs(factor.mid) + std::abs(bias.mid(f));
    y.radius = in_quadrature(y.radius, addend_roundings * rounding.working_unit * std::abs(shift)) +
               (kRoundings * rounding.working_unit + 2 * rounding.unit) * sizes;
    return sizes < rounding.largest ? rounding.round(y) : Ball{y.mid, kOpen};
  });
  c.bound().spread.addend_roundings = addend_roundings;
}

}  // namespace

void add_batch_norm_ops(OpRegistry& ops) {
  ops.add({.name = "BatchNormalization",
           .inputs = {5},
           .outputs = {1, 5},
           .attributes = "consumed_inputs epsilon is_test momentum spatial",
           .types = kFloats,
           .shape = batch_norm_shape,
           .reference = batch_norm_reference,
           .error = batch_norm_error});
  ops.add({.name = "BatchNormalization",
           .since = 14,
           .inputs = {5},
           .outputs = {1, 3},
           .attributes = "epsilon momentum training_mode",
           .types = kFloats,
           .shape = batch_norm_shape,
           .reference = batch_norm_reference,
           .error = batch_norm_error});
}

}  // namespace twinrun
