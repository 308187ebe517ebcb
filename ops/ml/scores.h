// What the regressors and classifiers of ai.onnx.ml share: rows of features go in, scores and labels come out.
#pragma once

#include <span>

#include "ops/common/lookup.h"
#include "runtime/graph/reference_context.h"

namespace twinrun {

inline constexpr TypeSet kFeatureTypes{DType::f32, DType::f64, DType::i32, DType::i64};

/// The rows of input 0, which is a matrix, or a vector that counts as one row.
Dim row_count(const ShapeContext& c);
/// The length of those rows.
int64_t feature_count(const ShapeContext& c);

/// Numbered as TreeEnsemble numbers them.
enum class PostTransform : uint8_t { none, softmax, logistic, softmax_zero, probit };

/// Reads the attribute in the form of a name.
PostTransform post_transform_of(const NodeView& node);
void apply(PostTransform transform, std::span<double> row);
double logistic(double x);

/// The position of the first of the highest scores, as they compare once they are rounded to float32.
int64_t top_class(std::span<const double> row);

/// The scores of both classes, from that of the second: its complement if it is a probability, and else its negative.
void fill_both_classes(double score, bool is_probability, std::span<double> row);
/// Whether the transform takes scores on the scale of probabilities.
inline bool suits_probabilities(PostTransform transform) {
  return transform == PostTransform::none || transform == PostTransform::probit;
}

ListAttribute class_labels(const NodeView& node);
/// Sets the types of a classifier's labels and scores, then their shapes.
void set_classifier_outputs(ShapeContext& c, int64_t score_count);
void set_regressor_output(ShapeContext& c, DType dtype, int64_t target_count);
/// Fills a classifier's first output with the labels of `classes`.
void store_labels(ReferenceContext& c, std::span<const int64_t> classes);

/// Fails unless a list attribute has the expected length.
void require_length(const NodeView& node, std::string_view attribute, size_t length, int64_t expected);

}  // namespace twinrun
