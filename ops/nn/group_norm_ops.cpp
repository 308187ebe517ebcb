// Normalization over groups of channels, over neighbouring channels, and by a vector norm.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/math/reduce_errors.h"
#include "ops/nn/moments.h"
#include "ops/nn/normalization_error.h"

namespace twinrun {
namespace {

/// `parameters` is the length of the scale and the bias.
void describe_group_norm(ShapeContext& c, const Dim& parameters) {
  c.require_same_type({0, 1, 2});
  same_shape(c);
  for (int input : {1, 2}) c.require_dims(input, {parameters});
}

void instance_norm_shape(ShapeContext& c) {
  c.require_rank(0, 2, kMany);
  describe_group_norm(c, c.dim(0, 1));
}

/// Before opset 21 the scale and the bias have an entry for each group, not for each channel.
void group_norm_shape(ShapeContext& c) {
  c.require_rank(0, 2, kMany);
  const int64_t groups = c.int_attr("num_groups");
  const Dim& channels = c.dim(0, 1);
  if (groups < 1 || (channels.is_number() && channels.number() % groups != 0)) {
    c.fail("num_groups is {}, which does not divide the {} channels", groups, channels);
  }
  describe_group_norm(c, c.opset() < 21 ? groups : channels);
}

void normalize_groups(ReferenceContext& c, int64_t groups) {
  std::vector<double> y = c.doubles(0);
  if (y.empty()) return;
  const std::vector<double> scale = c.doubles(1), bias = c.doubles(2);
  const double epsilon = c.float_attr("epsilon", 1e-5);
  const size_t sample = y.size() / c.shape(0)[0], group = sample / groups, per_parameter = sample / scale.size();
  for (size_t start = 0; start < y.size(); start += group) {
    const Moments moments = moments_of(std::span(y).subspan(start, group));
    const double deviation = std::sqrt(moments.variance + epsilon);
    for (size_t i = start; i < start + group; ++i) {
      const size_t parameter = i % sample / per_parameter;
      y[i] = (y[i] - moments.mean) / deviation * scale[parameter] + bias[parameter];
    }
  }
  c.store(0, y);
}

void group_norm_error(ErrorContext& c, int64_t groups) {
  if (c.input(0).size() == 0) return;
  const int64_t sample = c.input(0).size() / c.shape(0)[0];
  bound_normalization(c, {.length = sample / groups,
                          .subtracts_mean = true,
                          .scale = Balls(c.bounded(1)),
                          .bias = Balls(c.bounded(2)),
                          .per_parameter = sample / c.input(1).size()});
}

void lp_norm_shape(ShapeContext& c) {
  const int64_t p = c.int_attr("p", 2);
  if (p != 1 && p != 2) c.fail("p is {}; expected 1 or 2", p);
  same_shape(c);
  c.axis(c.int_attr("axis", -1), c.rank(0));
}

void lp_norm_reference(ReferenceContext& c) {
  std::vector<double> y = c.doubles(0);
  if (y.empty()) return;
  const auto [outer, length, inner] = split_at(c.shape(0), c.axis(c.int_attr("axis", -1), c.rank(0)));
  const bool is_euclidean = c.int_attr("p", 2) == 2;
  for (int64_t line = 0; line < outer * inner; ++line) {
    double* x = y.data() + line / inner * length * inner + line % inner;
    double sum = 0;
    for (int64_t i = 0; i < length; ++i) sum += is_euclidean ? x[i * inner] * x[i * inner] : std::abs(x[i * inner]);
    const double norm = is_euclidean ? std::sqrt(sum) : sum;
    for (int64_t i = 0; i < length; ++i) x[i * inner] = norm == 0 ? 0 : x[i * inner] / norm;
  }
  c.store(0, y);
}

void lp_norm_error(ErrorContext& c) {
  const AxisSplit split = split_at(c.shape(0), c.axis(c.int_attr("axis", -1), c.rank(0)));
  const LaneRule norm_of = c.int_attr("p", 2) == 2 ? l2_norm_of : l1_norm_of;
  transform_lanes(c, split, [&, rounding = c.rounding()](std::span<Ball> lane) {
    const Ball norm = norm_of(lane, rounding, c.bounded(0).spread);
    for (Ball& y : lane) y = norm.mid == 0 ? Ball{0, norm.radius > 0 ? kOpen : 0} : rounding.round(y / norm, 4);
  });
}

void lrn_shape(ShapeContext& c) {
  if (c.int_attr("size") < 1) c.fail("size is {}; expected 1 or more", c.int_attr("size"));
  c.require_rank(0, 2, kMany);
  same_shape(c);
}

void lrn_reference(ReferenceContext& c) {
  const std::vector<double> x = c.doubles(0);
  const AxisSplit split = split_at(c.shape(0), 1);
  const int64_t size = c.int_attr("size");
  const double alpha = c.float_attr("alpha", 1e-4), beta = c.float_attr("beta", 0.75), bias = c.float_attr("bias", 1);
  std::vector<double> y(x.size());
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t channel = i / split.inner % split.length;
    const int64_t before = std::min((size - 1) / 2, channel), after = std::min(size / 2, split.length - 1 - channel);
    double sum = 0;
    for (int64_t k = -before; k <= after; ++k) sum += x[i + k * split.inner] * x[i + k * split.inner];
    y[i] = x[i] / std::pow(bias + alpha / static_cast<double>(size) * sum, beta);
  }
  c.store(0, y);
}

void lrn_error(ErrorContext& c) {
  const int64_t size = c.int_attr("size");
  const Ball factor{c.float_attr("alpha", 1e-4) / static_cast<double>(size)}, bias{c.float_attr("bias", 1)};
  // A sum that slides along the channels keeps the roundings of those that it has passed.
  const bool slides = c.setting().method != nullptr && c.setting().method->takes_liberties;
  const auto power = [beta = c.float_attr("beta", 0.75)](double x) { return std::pow(x, beta); };
  transform_lanes(c, split_at(c.shape(0), 1), [&, rounding = c.rounding()](std::span<Ball> lane) {
    const std::vector x(lane.begin(), lane.end());
    double passed = 0;
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t before = std::min((size - 1) / 2, i), after = std::min(size / 2, std::ssize(x) - 1 - i);
      const Ball squares = sum_of_squares_of(std::span(x).subspan(i - before, before + 1 + after), rounding, {});
      if (slides && std::isfinite(squares.mid))
        passed = in_quadrature(passed, 4 * rounding.working_unit * (squares.mid * factor.mid + bias.mid));
      const Ball base = rounding.round(rounding.round(squares * factor, 4) + bias + Ball{0, passed});
      lane[i] = rounding.round(x[i] / rounding.apply(power, base, {.relative = 32}), 2);
    }
  });
}

}  // namespace

void add_group_norm_ops(OpRegistry& ops) {
  ops.add({.name = "InstanceNormalization",
           .inputs = {3},
           .attributes = "consumed_inputs epsilon",
           .types = kFloats,
           .shape = instance_norm_shape,
           .reference = [](ReferenceContext& c) { normalize_groups(c, c.shape(0)[1]); },
           .error = [](ErrorContext& c) { group_norm_error(c, c.shape(0)[1]); }});
  // Statistics are always in float64, whatever `stash_type` asks for at least.
  ops.add({.name = "GroupNormalization",
           .since = 18,
           .inputs = {3},
           .attributes = "epsilon num_groups stash_type",
           .types = kFloats,
           .shape = group_norm_shape,
           .reference = [](ReferenceContext& c) { normalize_groups(c, c.int_attr("num_groups")); },
           .error = [](ErrorContext& c) { group_norm_error(c, c.int_attr("num_groups")); }});
  ops.add({.name = "LpNormalization",
           .attributes = "axis p",
           .types = kFloats,
           .shape = lp_norm_shape,
           .reference = lp_norm_reference,
           .error = lp_norm_error});
  ops.add({.name = "LRN",
           .attributes = "alpha beta bias size",
           .types = kFloats,
           .shape = lrn_shape,
           .reference = lrn_reference,
           .error = lrn_error});
}

}  // namespace twinrun
