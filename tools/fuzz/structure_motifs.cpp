#include <algorithm>

#include "api/registry.h"
#include "tools/fuzz/motifs.h"

namespace twinrun::fuzzing {
namespace {

/// Two nodes that are the same, or differ only in an attribute or a constant.
void twins(Sketch& s) {
  Wire* x = s.operand(DType::f32, 1, 4);
  const bool by_attribute = s.dice().chance(0.5);
  const auto twin = [&](double number) {
    return by_attribute ? s.add("Elu", {x}, {{"alpha", number}}) : s.add("Mul", {x, s.scalar(x, number)});
  };
  s.add("Add", {twin(0.5), twin(s.dice().chance(0.3) ? 0.25 : 0.5)});
}

void computed_constant(Sketch& s) {
  Wire* x = s.operand(s.dice().float_type(), 0, 3);
  Wire* constant = add_activation(s, s.weights(type_of(x), shape_of(x), 0));
  s.add_either("Mul", x, constant);
}

/// Nodes whose shapes are known only as they run.
void data_dependent(Sketch& s) {
  Wire* x = s.operand(DType::f32, 2, 3);
  Wire* kept = s.add("Compress", {x, s.operand(DType::boolean, {shape_of(x)[0]})}, {{"axis", 0}});
  if (s.dice().chance(0.3)) s.add(s.dice().pick({"Shape", "Size"}), {kept});
  add_activation(s, s.add("MatMul", {kept, s.weights(DType::f32, {shape_of(x).back(), s.dice().size()})}));
}

void random_draw(Sketch& s) {
  Wire* x = s.operand(DType::f32, 0, 3);
  s.add("Add", {x, s.add("RandomUniformLike", {x})});
}

Type any_sizes(const Wire* wire) { return Type::tensor(type_of(wire), unknown_dims(wire->type.rank())); }

/// A layer that keeps the shape of `x`, in a subgraph.
Wire* layer(Sketch& s, Graph& body, Wire* x, Wire* weights) {
  Wire* y = s.dice().chance(0.7) ? s.add_to(body, "MatMul", {x, weights}) : x;
  if (s.dice().chance(0.5)) y = s.add_to(body, "Add", {y, x});
  return s.add_to(body, s.dice().pick({"Relu", "Tanh", "Softmax", "Identity"}), {y});
}

Wire* square_weights(Sketch& s, const Wire* x) { return s.weights(DType::f32, Shape(2, shape_of(x).back()), 0.3); }

void branch(Sketch& s) {
  Wire *x = s.operand(DType::f32, 1, 3), *weights = square_weights(s, x);
  Attributes branches;
  for (const char* name : {"then_branch", "else_branch"}) {
    Graph body(operators(), /*is_subgraph=*/true);
    Wire* own = body.add_input(x->name, any_sizes(x));
    body.add_output(name, layer(s, body, own, body.add_input(weights->name, any_sizes(weights))));
    branches.emplace_back(name, std::make_shared<const Graph>(std::move(body)));
  }
  Wire* y = s.add_control("If", {s.weights(DType::boolean, {}, 0.8), x, weights}, 2, 1, std::move(branches))[0];
  s.add("Add", {y, x});
}

void loop(Sketch& s) {
  Wire *x = s.operand(DType::f32, 1, 3), *weights = square_weights(s, x);
  Graph body(operators(), /*is_subgraph=*/true);
  body.add_input("iteration", Type::tensor(DType::i64, Dims{}));
  body.add_output("goes_on", body.add_input("condition", Type::tensor(DType::boolean, Dims{})));
  Wire* carried = body.add_input("carried", any_sizes(x));
  Wire* next = layer(s, body, carried, body.add_input(weights->name, any_sizes(weights)));
  body.add_output("next", next);
  body.add_output("each", s.add_to(body, "Neg", {s.dice().chance(0.5) ? next : carried}));
  Wire* count = s.leaf(Tensor::of<int64_t>({}, {s.dice().between(1, 4)}));
  s.add_control("Loop", {count, nullptr, x, weights}, 1, 2, {{"body", std::make_shared<const Graph>(std::move(body))}});
}

/// Full trees, with thresholds that the features may hit exactly.
void forest(Sketch& s) {
  Dice& d = s.dice();
  Wire* x = s.operand(DType::f32, 2, 2);
  const int64_t classes = d.between(2, 4);
  Shape trees, ids, features, if_true, if_false, leaf_trees, leaf_ids, leaf_classes;
  std::vector<double> thresholds, weights;
  std::vector<std::string> modes;
  const std::string usual = d.pick({"BRANCH_LEQ", "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE"});
  for (int64_t tree = 0, count = d.between(1, 20); tree < count; ++tree) {
    for (int64_t id = 0, branches = (int64_t{1} << d.between(0, 4)) - 1; id <= 2 * branches; ++id) {
      const bool is_leaf = id >= branches;
      trees.push_back(tree);
      ids.push_back(id);
      features.push_back(d.between(0, std::max<int64_t>(1, shape_of(x)[1]) - 1));
      thresholds.push_back(static_cast<double>(d.between(-4, 4)) / 4);
      modes.push_back(is_leaf ? "LEAF" : d.chance(0.005) ? "BRANCH_EQ" : usual);
      if_true.push_back(is_leaf ? 0 : 2 * id + 1);
      if_false.push_back(is_leaf ? 0 : 2 * id + 2);
      for (int64_t label = 0; is_leaf && label < classes; ++label) {
        leaf_trees.push_back(tree);
        leaf_ids.push_back(id);
        leaf_classes.push_back(label);
        weights.push_back(static_cast<double>(d.between(0, 64)) / 64);
      }
    }
  }
  const bool classifies = d.chance(0.5);
  const std::string leaf = classifies ? "class_" : "target_";
  AttributeValues attributes{{"nodes_treeids", trees},
                             {"nodes_nodeids", ids},
                             {"nodes_featureids", features},
                             {"nodes_values", thresholds},
                             {"nodes_modes", modes},
                             {"nodes_truenodeids", if_true},
                             {"nodes_falsenodeids", if_false},
                             {"nodes_missing_value_tracks_true", d.numbers(std::ssize(ids), 0, d.flag())},
                             {leaf + "treeids", leaf_trees},
                             {leaf + "nodeids", leaf_ids},
                             {leaf + "ids", leaf_classes},
                             {leaf + "weights", weights},
                             {"post_transform", d.pick({"NONE", "SOFTMAX", "LOGISTIC"})}};
  if (!classifies) {
    attributes.insert({{"n_targets", classes}, {"aggregate_function", d.pick({"SUM", "AVERAGE", "MAX"})}});
    s.add("ai.onnx.ml::TreeEnsembleRegressor", {x}, attributes);
    return;
  }
  const AttributeValues labels{{"classlabels_int64s", d.permutation(classes)}};
  attributes.insert(labels.begin(), labels.end());
  s.add("ai.onnx.ml::ZipMap", {s.add_multiple("ai.onnx.ml::TreeEnsembleClassifier", {x}, 2, attributes)[1]}, labels);
}

}  // namespace

std::vector<Motif> structure_motifs() {
  return {twins, computed_constant, data_dependent, random_draw, branch, loop, forest, pipeline_motif()};
}

}  // namespace twinrun::fuzzing
