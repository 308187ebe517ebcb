// Ensembles of decision trees. The hit rates that they accept are hints for speed, and change no result.
#include "ops/common/op.h"
#include "ops/ml/forest.h"

namespace twinrun {
namespace {

struct Predictions {
  std::vector<double> scores;
  std::vector<int64_t> classes;
};

Predictions predict(const ReferenceContext& c) {
  const Forest forest = read_forest(c);
  const int64_t rows = c.number(row_count(c)), features = feature_count(c), targets = forest.target_count;
  if (rows > 0) forest.require_features(c, features);
  const std::vector<double> x = c.doubles(0);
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

void regressor_reference(ReferenceContext& c) { c.store(0, predict(c).scores); }

void classifier_reference(ReferenceContext& c) {
  const Predictions predictions = predict(c);
  store_labels(c, predictions.classes);
  c.store(1, predictions.scores);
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
           .reference = regressor_reference});
  ops.add({.name = "TreeEnsembleRegressor",
           .domain = kMlDomain,
           .attributes = "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids "
                         "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
                         "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
                         "nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
                         "target_weights target_weights_as_tensor",
           .types = kFeatureTypes,
           .shape = [](ShapeContext& c) { set_regressor_output(c, DType::f32, forest_target_count(c)); },
           .reference = regressor_reference});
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
           .reference = classifier_reference});
}

}  // namespace twinrun
