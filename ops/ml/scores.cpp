#include "ops/ml/scores.h"

#include <numbers>

#include "ops/common/op.h"

namespace twinrun {
namespace {

/// With `keeps_zeros`, a score of zero takes no share. Converters leave some noise in those.
void softmax(std::span<double> row, bool keeps_zeros) {
  const auto is_left_out = [&](double score) { return keeps_zeros && std::abs(score) <= 1e-7; };
  double highest = -kInfinity, sum = 0;
  for (double score : row) highest = is_left_out(score) ? highest : max_or_nan(highest, score);
  for (double& score : row) {
    score = is_left_out(score) ? 0 : std::exp(score - highest);
    sum += score;
  }
  for (double& score : row) score = sum == 0 ? 1 / static_cast<double>(row.size()) : score / sum;
}

/// The inverse of the normal distribution, by Newton's method on its logarithm, which is concave.
double probit(double p) {
  if (p > 0.5) return -probit(1 - p);
  if (!(p > 0)) return p == 0 ? -kInfinity : kNaN;
  if (p == 0.5) return 0;
  double x = -std::sqrt(-2 * std::log(p));
  for (int step = 0; step < 8; ++step) {
    const double below = std::erfc(-x / std::numbers::sqrt2) / 2;
    const double density = std::exp(-x * x / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    x -= std::log(below / p) * below / density;
  }
  return x;
}

}  // namespace

Dim row_count(const ShapeContext& c) {
  c.require_rank(0, 1, 2);
  return c.rank(0) == 1 ? 1 : c.dim(0, 0);
}

int64_t feature_count(const ShapeContext& c) { return c.number(c.dim(0, -1)); }

PostTransform post_transform_of(const NodeView& node) {
  return static_cast<PostTransform>(
      node.choice_attr("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

void apply(PostTransform transform, std::span<double> row) {
  switch (transform) {
    case PostTransform::none: break;
    case PostTransform::softmax: softmax(row, /*keeps_zeros=*/false); break;
    case PostTransform::softmax_zero: softmax(row, /*keeps_zeros=*/true); break;
    case PostTransform::logistic: std::ranges::transform(row, row.begin(), logistic); break;
    case PostTransform::probit: std::ranges::transform(row, row.begin(), probit); break;
  }
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

int64_t top_class(std::span<const double> row) {
  return std::ranges::max_element(row, {}, [](double score) { return static_cast<float>(score); }) - row.begin();
}

void fill_both_classes(double score, bool is_probability, std::span<double> row) {
  row[0] = is_probability ? 1 - score : -score;
  row[1] = score;
}

ListAttribute class_labels(const NodeView& node) {
  return {node, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"}};
}

void set_classifier_outputs(ShapeContext& c, int64_t score_count) {
  c.set_type(0, Type::tensor(class_labels(c).dtype(), unknown_dims(1)));
  c.set_type(1, Type::tensor(DType::f32, Dims{Dim::symbol(), score_count}));
  c.set_dims(0, {row_count(c)});
  c.set_dims(1, {row_count(c), score_count});
}

void set_regressor_output(ShapeContext& c, DType dtype, int64_t target_count) {
  c.set_type(0, Type::tensor(dtype, Dims{Dim::symbol(), target_count}));
  c.set_dims(0, {row_count(c), target_count});
}

void store_labels(ReferenceContext& c, std::span<const int64_t> classes) {
  if (!c.has_output(0)) return;
  const Tensor labels = class_labels(c).tensor();
  for (int64_t row = 0; row < std::ssize(classes); ++row) copy_elements(c.output(), row, labels, classes[row]);
}

void require_length(const NodeView& node, std::string_view attribute, size_t length, int64_t expected) {
  if (std::cmp_not_equal(length, expected)) node.fail("'{}' has {} values; expected {}", attribute, length, expected);
}

}  // namespace twinrun
