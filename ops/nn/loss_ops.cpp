// The classification losses.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {
namespace {

enum class Reduction : uint8_t { mean, sum, none };

Reduction reduction_of(const NodeView& loss) {
  return static_cast<Reduction>(loss.choice_attr("reduction", {"mean", "sum", "none"}));
}

void loss_shape(ShapeContext& c) {
  c.require_type(1, kIndices);
  c.require_same_type({0, 2});
  c.require_rank(0, 2, kMany);
  const bool reduces = reduction_of(c) != Reduction::none;
  if (reduces) c.set_dims(0, {});
  Dims samples = c.dims(0);
  samples.erase(samples.begin() + 1);
  c.require_dims(1, samples);
  c.require_dims(2, {c.dim(0, 1)});
  if (!reduces) c.set_dims(0, std::move(samples));
  c.set_dims(1, c.dims(0));
}

/// Calls `visit(sample, position of its target's score, weight)` for the samples that are not ignored.
template <class Visit>
void for_each_target(const ShapeContext& c, const Visit& visit) {
  const auto [batch, classes, inner] = split_at(c.shape(0), 1);
  const std::vector<int64_t> targets = c.ints(1);
  for (int64_t i = 0; i < std::ssize(targets); ++i) {
    const int64_t target = targets[i];
    if (c.has_attr("ignore_index") && target == c.int_attr("ignore_index")) continue;
    if (target < 0 || target >= classes) c.fail("the target {} is none of the {} classes", target, classes);
    visit(i, (i / inner * classes + target) * inner + i % inner, c.has_input(2) ? get_double(c.input(2), target) : 1);
  }
}

void store_loss(ReferenceContext& c, const std::vector<double>& log_probabilities) {
  std::vector<double> losses(c.input(1).size());
  double total = 0, total_weight = 0;
  for_each_target(c, [&](int64_t sample, int64_t position, double weight) {
    losses[sample] = -weight * log_probabilities[position];
    total += losses[sample];
    total_weight += weight;
  });
  const Reduction reduction = reduction_of(c);
  if (reduction != Reduction::none) losses = {reduction == Reduction::sum ? total : total / total_weight};
  c.store(0, losses);
}

void bound_loss(ErrorContext& c, const Bounded& log_probabilities) {
  if (!c.is_exact_from(1)) return c.give_up();
  const Balls x(log_probabilities);
  const Rounding rounding = c.rounding();
  std::vector<Ball> losses(c.input(1).size()), weights(losses.size());
  for_each_target(c, [&](int64_t sample, int64_t position, double weight) {
    weights[sample] = {weight};
    losses[sample] = rounding.round(Ball{-weight} * x[position]);
  });
  const Reduction reduction = reduction_of(c);
  if (reduction != Reduction::none) {
    const Ball total = sum_of(losses, rounding, {});
    losses = {rounding.round(reduction == Reduction::sum ? total : total / sum_of(weights, rounding, {}), 2)};
  }
  bound_each(c, [&](int64_t i) { return losses[i]; });
  c.set(1, log_probabilities);
}

void cross_entropy_error(ErrorContext& c) {
  bound_loss(c, evaluate_bounded(*c.setting().ops, "LogSoftmax", {c.bounded(0)}, {{"axis", int64_t{1}}}));
}

void cross_entropy_reference(ReferenceContext& c) {
  const auto [batch, classes, inner] = split_at(c.shape(0), 1);
  std::vector<double> values = c.doubles(0);
  for (int64_t i = 0; i < batch * inner && classes > 0; ++i) {
    double* first = values.data() + i / inner * classes * inner + i % inner;
    double peak = -kInfinity, total = 0;
    for (int64_t j = 0; j < classes; ++j) peak = max_or_nan(peak, first[j * inner]);
    for (int64_t j = 0; j < classes; ++j) total += std::exp(first[j * inner] -= peak);
    for (int64_t j = 0; j < classes; ++j) first[j * inner] -= std::log(total);
  }
  c.store(1, values);
  store_loss(c, values);
}

}  // namespace

void add_loss_ops(OpRegistry& ops) {
  OpDef loss{.name = "NegativeLogLikelihoodLoss",
             .since = 12,
             .inputs = {2, 3},
             .attributes = "ignore_index reduction",
             .types = kFloats,
             .shape = loss_shape,
             .reference = [](ReferenceContext& c) { store_loss(c, c.doubles(0)); },
             .error = [](ErrorContext& c) { bound_loss(c, c.bounded(0)); }};
  ops.add(loss);
  loss.name = "SoftmaxCrossEntropyLoss";
  loss.outputs = {1, 2};
  loss.reference = cross_entropy_reference;
  loss.error = cross_entropy_error;
  ops.add(loss);
}

}  // namespace twinrun
