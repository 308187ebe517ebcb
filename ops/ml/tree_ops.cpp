// Ensembles of decision trees. The hit rates that they accept are hints for speed, and change no result.
#include "ops/common/error_rules.h"
#include "ops/common/op.h"
#include "ops/ml/forest.h"

namespace twinrun {
namespace {

struct Predictions {
  std::vector<double> scores;
  std::vector<int64_t> classes;
};

Predictions predict(const ReferenceContext& c, const Forest& forest, const std::vector<double>& x) {
  const int64_t rows = c.number(row_count(c)), features = feature_count(c), targets = forest.target_count;
  if (rows > 0) forest.require_features(c, features);
  Predictions result{std::vector(checked_multiply(rows, targets), forest.empty_score()), std::vector<int64_t>(rows)};
  for (int64_t row = 0; row < rows; ++row) {
    const std::span scores = std::span(result.scores).subspan(row * targets, targets);
    for (const Tree& tree : forest.trees) {
      TreeLink at = tree.root;
      while (at >= 0) {
        const Branch& branch = forest.branches[at];
        at = branch.holds_for(x[row * features + branch.feature]) ? branch.if_true : branch.if_false;
      }
      forest.add_votes(~at, scores);
    }
    result.classes[row] = forest.finish(scores);
  }
  return result;
}

void tree_regressor_reference(ReferenceContext& c) { c.store(0, predict(c, read_forest(c), c.doubles(0)).scores); }

void tree_classifier_reference(ReferenceContext& c) {
  const Predictions predictions = predict(c, read_forest(c), c.doubles(0));
  store_labels(c, predictions.classes);
  c.store(1, predictions.scores);
}

/// Whether each row may take another way through the trees, as it does at either end of its features' bounds.
std::vector<bool> rows_that_may_turn(const ErrorContext& c, const Forest& forest, const std::vector<double>& sums) {
  std::vector<bool> may_turn(c.number(row_count(c)));
  const Balls x(c.bounded(0));
  for (int side = 0; side < 2 && !x.is_exact(); ++side) {
    std::vector<double> ends(x.size());
    for (int64_t i = 0; i < x.size(); ++i) ends[i] = side == 0 ? x[i].low() : x[i].high();
    const std::vector<double> other = predict(c, forest, ends).scores;
    for (size_t i = 0; i < sums.size(); ++i) {
      if (other[i] != sums[i]) may_turn[i / forest.target_count] = true;
    }
  }
  return may_turn;
}

/// For each score, no less than the sum of its votes' magnitudes.
std::vector<double> vote_sizes(const ErrorContext& c, Forest forest, const std::vector<double>& sums) {
  const auto is_negative = [](double weight) { return weight < 0; };
  if (!forest.has_lone_score && std::ranges::none_of(forest.vote_weights, is_negative) &&
      std::ranges::none_of(forest.base_values, is_negative))
    return sums;
  for (std::vector<double>* each : {&forest.vote_weights, &forest.base_values}) {
    for (double& weight : *each) weight = std::abs(weight);
  }
  const bool has_lone_score = std::exchange(forest.has_lone_score, false);
  std::vector<double> sizes = predict(c, forest, c.doubles(0)).scores;
  // The other class gets 1 less that score, or its negative.
  for (size_t i = 0; has_lone_score && i + 1 < sizes.size(); i += 2) sizes[i + 1] = sizes[i] += 1;
  return sizes;
}

/// Each score is a sum of votes. A transform moves a result by no more than the largest error of its row, relatively.
void forest_error(ErrorContext& c) {
  Forest forest = read_forest(c);
  if (forest.transform == PostTransform::probit) return c.is_exact_from(0) ? c.use_coarse_rule() : c.give_up();
  const Predictions predictions = predict(c, forest, c.doubles(0));
  const bool is_transformed = std::exchange(forest.transform, PostTransform::none) != PostTransform::none;
  const std::vector<double> sums = is_transformed ? predict(c, forest, c.doubles(0)).scores : predictions.scores;
  const std::vector<double> sizes = vote_sizes(c, forest, sums);
  const std::vector<bool> may_turn = rows_that_may_turn(c, forest, sums);

  const int output = c.node().op().ends_with("Classifier") ? 1 : 0;
  const Rounding rounding(output == 0 ? c.output_type(0).dtype : DType::f32);
  const double share = rounding.working_unit * (sum_roundings(static_cast<double>(forest.trees.size()), 1) + 4);
  const int64_t targets = forest.target_count, rows = std::ssize(may_turn);
  BallWriter scores(output == 0 ? c.output_type(0).dtype : DType::f32,
                    c.has_output(output) ? c.output_shape(output) : Shape{rows, targets});
  std::vector<double> label_radii(rows);
  for (int64_t row = 0; row < rows && targets > 0; ++row) {
    const double worst =
        may_turn[row] ? kOpen : share * std::ranges::max(std::span(sizes).subspan(row * targets, targets));
    for (int64_t i = row * targets; i < (row + 1) * targets; ++i) {
      const double score = predictions.scores[i],
                   transformed = (2 * worst + 8 * rounding.working_unit) * (std::abs(score) + 1);
      scores.set(i, rounding.round({score, is_transformed || may_turn[row] ? transformed : share * sizes[i]}));
    }
    const std::span lane = std::span(sums).subspan(row * targets, targets);
    const auto may_win = [&, best = std::ranges::max(lane)](double sum) { return best - sum <= 2 * worst; };
    label_radii[row] = std::ranges::count_if(lane, may_win) > 1 ? kOpen : 0;
  }
  c.set(output, scores);
  c.bound(output < c.output_count() ? output : 0).spread.has_jumps = std::ranges::count(may_turn, true) > 0;
  if (output == 0) return;
  store_labels(c, predictions.classes);
  c.bound().radii = tensor_from(DType::f32, c.output_shape(), label_radii);
  c.bound().tipping = Tipping::tie;
}

}  // namespace

void add_tree_ops(OpRegistry& ops) {
  ops.add({.name = "TreeEnsemble",
           .domain = kMlDomain,
           .since = 5,
           .attributes = "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
                         "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true "
                         "nodes_modes nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots",
           .types = {DType::f16, DType::f32, DType::f64},
           .shape = [](ShapeContext& c) { set_regressor_output(c, c.type(0).dtype, forest_target_count(c)); },
           .reference = tree_regressor_reference,
           .error = forest_error});
  ops.add({.name = "TreeEnsembleRegressor",
           .domain = kMlDomain,
           .attributes = "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids "
                         "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
                         "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
                         "nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
                         "target_weights target_weights_as_tensor",
           .types = kFeatureTypes,
           .shape = [](ShapeContext& c) { set_regressor_output(c, DType::f32, forest_target_count(c)); },
           .reference = tree_regressor_reference,
           .error = forest_error});
  ops.add({.name = "TreeEnsembleClassifier",
           .domain = kMlDomain,
           .outputs = {1, 2},
           .attributes = "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
                         "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids "
                         "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
                         "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
                         "nodes_values_as_tensor post_transform",
           .types = kFeatureTypes,
           .shape = [](ShapeContext& c) { set_classifier_outputs(c, forest_target_count(c)); },
           .reference = tree_classifier_reference,
           .error = forest_error});
}

}  // namespace twinrun
