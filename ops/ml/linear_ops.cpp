// Linear models: one row of coefficients and one intercept for each score.
#include "ops/common/matrix.h"
#include "ops/common/op.h"
#include "ops/ml/scores.h"
#include "runtime/core/watch.h"
#include "runtime/graph/expansion.h"

namespace twinrun {
namespace {

/// A classifier of two classes may have one score, that of the second class.
int64_t score_count(const NodeView& c) {
  if (c.node().op() == "LinearRegressor") return c.int_attr("targets", 1);
  const int64_t classes = class_labels(c).size();
  return classes == 2 && c.floats_attr("intercepts").size() == 1 ? 1 : classes;
}

Tensor coefficient_matrix(const NodeView& c) {
  const std::vector<double>& coefficients = c.floats_attr("coefficients");
  return tensor_from(DType::f32, {score_count(c), std::ssize(coefficients) / score_count(c)}, coefficients);
}

void check_attributes(const NodeView& c) {
  post_transform_of(c);
  const int64_t scores = score_count(c), coefficients = std::ssize(c.floats_attr("coefficients"));
  if (scores < 1 || coefficients == 0 || coefficients % scores != 0) {
    c.fail("its {} coefficients do not make a row for each of {} scores", coefficients, scores);
  }
  const size_t intercepts = c.floats_attr("intercepts").size();
  if (intercepts > 0) require_length(c, "intercepts", intercepts, scores);
}

void check_features(const ShapeContext& c) {
  const int64_t expected = std::ssize(c.floats_attr("coefficients")) / score_count(c);
  if (feature_count(c) != expected) {
    c.fail("'{}' has {} features; expected {}", c.input_name(0), feature_count(c), expected);
  }
}

void linear_regressor_shape(ShapeContext& c) {
  check_attributes(c);
  set_regressor_output(c, DType::f32, score_count(c));
  check_features(c);
}

void linear_classifier_shape(ShapeContext& c) {
  check_attributes(c);
  set_classifier_outputs(c, class_labels(c).size());
  check_features(c);
}

std::vector<double> raw_scores(const ReferenceContext& c) {
  const MatrixSizes sizes{c.number(row_count(c)), score_count(c), feature_count(c)};
  const std::vector<double>& intercepts = c.floats_attr("intercepts");
  std::vector<double> scores = working_space<double>(sizes.m, sizes.n);
  multiply_add(c.doubles(0).data(), to_doubles(transposed(coefficient_matrix(c), {1, 0})).data(), scores.data(), sizes);
  for (size_t i = 0; i < scores.size() && !intercepts.empty(); ++i) scores[i] += intercepts[i % sizes.n];
  return scores;
}

void linear_regressor_reference(ReferenceContext& c) {
  std::vector<double> scores = raw_scores(c);
  const int64_t width = score_count(c);
  const PostTransform transform = post_transform_of(c);
  for (size_t start = 0; start < scores.size(); start += width) apply(transform, {&scores[start], size_t(width)});
  c.store(0, scores);
}

/// `multi_class` tells how the model was trained; `post_transform` holds all that follows from it.
void linear_classifier_reference(ReferenceContext& c) {
  const std::vector<double> raw = raw_scores(c);
  const int64_t rows = c.number(row_count(c)), width = class_labels(c).size();
  const bool has_lone_score = score_count(c) < width;
  const PostTransform transform = post_transform_of(c);
  std::vector<double> scores = has_lone_score ? std::vector<double>(rows * width) : raw;
  std::vector<int64_t> classes(rows);
  for (int64_t i = 0; i < rows; ++i) {
    const std::span row = std::span(scores).subspan(i * width, width);
    if (has_lone_score) fill_both_classes(raw[i], suits_probabilities(transform), row);
    classes[i] = has_lone_score ? (raw[i] > 0 ? 1 : 0) : top_class(row);
    apply(transform, row);
  }
  store_labels(c, classes);
  c.store(1, scores);
}

bool is_expandable(const Expansion& e) {
  const Type& x = e.input(0)->type;
  // Wider features would lose digits before the sum instead of after it.
  return x.rank() == 2 && x.dtype == DType::f32 && post_transform_of(e) <= PostTransform::logistic;
}

Wire* add_raw_scores(Expansion& e) {
  Wire* product = e.add("MatMul", {e.input(0), e.constant(transposed(coefficient_matrix(e), {1, 0}))});
  const std::vector<double>& intercepts = e.floats_attr("intercepts");
  if (intercepts.empty()) return product;
  return e.add("Add", {product, e.constant(tensor_from(DType::f32, {score_count(e)}, intercepts))});
}

Wire* add_transform(Expansion& e, Wire* scores) {
  const PostTransform transform = post_transform_of(e);
  if (transform == PostTransform::none) return scores;
  return e.add(transform == PostTransform::softmax ? "Softmax" : "Sigmoid", {scores});
}

std::vector<Wire*> expand_regressor(Expansion& e) {
  if (!is_expandable(e)) return {};
  return {add_transform(e, add_raw_scores(e))};
}

std::vector<Wire*> expand_classifier(Expansion& e) {
  if (!is_expandable(e) || score_count(e) != class_labels(e).size()) return {};
  Wire* scores = add_raw_scores(e);
  Wire* classes = e.add("ArgMax", {scores}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
  return {e.add("Gather", {e.constant(class_labels(e).tensor()), classes}), add_transform(e, scores)};
}

}  // namespace

void add_linear_ops(OpRegistry& ops) {
  ops.add({.name = "LinearRegressor",
           .domain = kMlDomain,
           .attributes = "coefficients intercepts post_transform targets",
           .types = kFeatureTypes,
           .shape = linear_regressor_shape,
           .reference = linear_regressor_reference,
           .expand = expand_regressor});
  ops.add({.name = "LinearClassifier",
           .domain = kMlDomain,
           .outputs = {1, 2},
           .attributes = "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
           .types = kFeatureTypes,
           .shape = linear_classifier_shape,
           .reference = linear_classifier_reference,
           .expand = expand_classifier});
}

}  // namespace twinrun
