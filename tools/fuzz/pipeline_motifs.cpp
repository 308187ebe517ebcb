// Pieces of scikit-learn's pipelines.
#include "runtime/core/elements.h"
#include "runtime/core/shape.h"
#include "tools/fuzz/motifs.h"

namespace twinrun::fuzzing {
namespace {

std::vector<double> floats(Dice& d, int64_t count) { return to_doubles(d.uniform_tensor(DType::f32, {count}, -1, 1)); }

void support_vectors(Sketch& s) {
  Dice& d = s.dice();
  const int64_t classes = d.between(2, 5), pairs = classes * (classes - 1) / 2, features = d.between(1, 9);
  Shape counts = d.numbers(classes, 0, 4);
  ++counts[0];
  int64_t supports = 0;
  for (const int64_t count : counts) supports += count;
  AttributeValues attributes{{"classlabels_ints", d.permutation(classes)},
                             {"vectors_per_class", counts},
                             {"support_vectors", floats(d, supports * features)},
                             {"coefficients", floats(d, (classes - 1) * supports)},
                             {"rho", floats(d, pairs)},
                             {"kernel_type", d.pick({"LINEAR", "POLY", "RBF", "SIGMOID"})},
                             {"kernel_params", std::vector{0.25, 0.5, 3.0}},
                             {"post_transform", d.pick({"NONE", "SOFTMAX", "LOGISTIC"})}};
  if (d.chance(0.5)) attributes.insert({{"prob_a", floats(d, pairs)}, {"prob_b", floats(d, pairs)}});
  Wire* x = s.input(d.uniform_tensor(DType::f32, {d.pick({1, 2, 49, 100}), features}, -1, 1));
  s.add_multiple("ai.onnx.ml::SVMClassifier", {x}, 2, attributes);
}

std::vector<std::string> words(Dice& d, int64_t count) {
  std::vector<std::string> drawn(count);
  for (std::string& word : drawn) word = d.pick({"a", "b", "Ab", "ab", "É", "", "a b"});
  return drawn;
}

void tokens(Sketch& s) {
  Dice& d = s.dice();
  std::vector<std::string> lines(d.between(1, 4));
  for (std::string& line : lines) line = join(words(d, d.between(0, 6)), " ");
  Wire* x = s.input(Tensor::of({std::ssize(lines)}, lines));
  if (d.chance(0.5)) {
    s.add("StringNormalizer", {x}, {{"case_change_action", d.pick({"LOWER", "UPPER", "NONE"})}});
    return;
  }
  s.add("com.microsoft::Tokenizer", {x},
        {{"tokenexp", d.pick({"[a-z]+", "\\S+", "a*"})},
         {"mincharnum", d.between(1, 2)},
         {"mark", 0},
         {"pad_value", "#"}});
}

void ngrams(Sketch& s) {
  Dice& d = s.dice();
  const Shape shape = d.chance(0.5) ? Shape{d.between(0, 30)} : Shape{d.between(1, 3), d.between(0, 30)};
  const int64_t shortest = d.between(1, 2);
  s.add("TfIdfVectorizer", {s.input(Tensor::of(shape, words(d, element_count(shape))))},
        {{"pool_strings", std::vector<std::string>{"a", "É", "a", "b", "b", "b", "ab", "", "a"}},
         {"ngram_counts", Shape{0, 2, 6}},
         {"ngram_indexes", d.numbers(5, 0, 6)},
         {"weights", std::vector{0.5, 1.0, 2.0, 0.25, 3.0}},
         {"mode", d.pick({"TF", "IDF", "TFIDF"})},
         {"min_gram_length", shortest},
         {"max_gram_length", d.between(shortest, 4)},
         {"max_skip_count", d.between(0, 2)}});
}

void categories(Sketch& s) {
  Dice& d = s.dice();
  const int64_t rows = d.between(0, 9), count = d.between(1, 5);
  Wire* x = s.input(Tensor::of({rows}, words(d, rows)));
  if (d.chance(0.5)) {
    s.add("ai.onnx.ml::OneHotEncoder", {x}, {{"cats_strings", words(d, count)}});
    return;
  }
  s.add("ai.onnx.ml::LabelEncoder", {x},
        {{"keys_strings", words(d, count)}, {"values_int64s", d.numbers(count, -3, 3)}});
}

void positions(Sketch& s) {
  Dice& d = s.dice();
  const DType dtype = d.pick({DType::f32, DType::i32, DType::i64});
  const auto number = [&](int64_t value) { return s.input(tensor_from_ints(dtype, {}, {value})); };
  s.add("Range", {number(d.between(-9, 9)), number(d.between(-40, 40)), number(d.pick({-3, -1, 1, 2}))});
}

void pipeline_step(Sketch& s) { s.dice().pick<Motif>({support_vectors, tokens, ngrams, categories, positions})(s); }

}  // namespace

Motif pipeline_motif() { return pipeline_step; }

}  // namespace twinrun::fuzzing
