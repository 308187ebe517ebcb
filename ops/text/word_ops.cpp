// Cleans lists of words, and counts the n-grams in them.
#include <map>
#include <unordered_set>

#include "ops/common/lookup.h"
#include "ops/common/op.h"
#include "ops/text/letter_case.h"

namespace twinrun {
namespace {

void normalizer_shape(ShapeContext& c) {
  case_change_of(c);
  const std::string locale = c.string_attr("locale", "");
  if (locale.starts_with("tr") || locale.starts_with("az")) {
    c.fail("the locale '{}' is not supported: it has its own rules for the case of the letter i", locale);
  }
  c.require_rank(0, 1, 2);
  if (c.rank(0) == 2) c.require_dims(0, {1, c.dim(0, 1)});
  c.set_dims(0, c.rank(0) == 2 ? Dims{1, Dim::symbol()} : unknown_dims(1));
}

void normalizer_reference(ReferenceContext& c) {
  const bool ignores_case = !c.flag_attr("is_case_sensitive") && !c.strings_attr("stopwords").empty();
  const Case compared = ignores_case ? Case::lower : Case::unchanged, wanted = case_change_of(c);
  std::unordered_set<std::string> stopwords;
  for (const std::string& word : c.strings_attr("stopwords")) stopwords.insert(with_case(c, word, compared));
  std::vector<std::string> kept;
  for (const std::string& word : c.input(0).values<std::string>()) {
    if (!stopwords.contains(with_case(c, word, compared))) kept.push_back(with_case(c, word, wanted));
  }
  if (kept.empty()) kept.emplace_back();
  Shape shape = c.shape(0);
  shape.back() = std::ssize(kept);
  c.set_output(0, Tensor::of(shape, kept));
}

ListAttribute pool_of(const NodeView& c) { return {c, {"pool_strings", "pool_int64s"}}; }

/// An n-gram is a list of tokens, and a token the position of its last use in the pool.
using Ngrams = std::map<std::vector<int64_t>, size_t>;

/// Numbers the pool's n-grams in their order.
Ngrams read_ngrams(const NodeView& c, const Tensor& pool) {
  const std::vector<int64_t> tokens = positions_in(pool, pool), &starts = c.ints_attr("ngram_counts");
  Ngrams ngrams;
  for (int64_t length = 1; length <= std::ssize(starts); ++length) {
    const int64_t begin = starts[length - 1], end = length < std::ssize(starts) ? starts[length] : pool.size();
    if (begin < 0 || begin > end || end > pool.size() || (end - begin) % length != 0) {
      c.fail("'ngram_counts' is {}, which does not divide a pool of {} into n-grams", starts, pool.size());
    }
    for (auto first = tokens.begin() + begin; first != tokens.begin() + end; first += length) {
      if (!ngrams.emplace(std::vector(first, first + length), ngrams.size()).second) {
        c.fail("the {}-gram at position {} is in the pool twice", length, first - tokens.begin());
      }
    }
  }
  const size_t indexes = c.ints_attr("ngram_indexes").size(), weights = c.floats_attr("weights").size();
  if (indexes != ngrams.size() || (weights != 0 && weights != indexes)) {
    c.fail("the pool has {} n-grams, but there are {} indexes and {} weights", ngrams.size(), indexes, weights);
  }
  return ngrams;
}

/// How often each n-gram occurs in `row`, with its tokens evenly spaced.
std::map<size_t, double> count_ngrams(const NodeView& c, const Ngrams& ngrams, std::span<const int64_t> row) {
  const int64_t size = std::ssize(row), most_skip = std::min(c.int_attr("max_skip_count"), size);
  const int64_t longest = std::min(c.int_attr("max_gram_length"), std::ssize(c.ints_attr("ngram_counts")));
  std::map<size_t, double> counts;
  for (int64_t length = c.int_attr("min_gram_length"); length <= longest; ++length) {
    std::vector<int64_t> ngram(length);
    for (int64_t stride = 1; stride <= (length == 1 ? 1 : most_skip + 1); ++stride) {
      for (int64_t start = 0; start + (length - 1) * stride < size; ++start) {
        for (int64_t i = 0; i < length; ++i) ngram[i] = row[start + i * stride];
        if (const auto found = ngrams.find(ngram); found != ngrams.end()) ++counts[found->second];
      }
    }
  }
  return counts;
}

enum class Weighting : uint8_t { tf, idf, tfidf };

Weighting weighting_of(const NodeView& c) {
  return static_cast<Weighting>(c.choice_attr("mode", {"TF", "IDF", "TFIDF"}));
}

void tfidf_shape(ShapeContext& c) {
  c.set_dtype(0, DType::f32);
  weighting_of(c);
  const int64_t shortest = c.int_attr("min_gram_length"), longest = c.int_attr("max_gram_length");
  if (shortest < 1 || longest < shortest) c.fail("n-grams cannot be {} to {} tokens long", shortest, longest);
  if (c.int_attr("max_skip_count") < 0) c.fail("'max_skip_count' is negative");
  const std::vector<int64_t>& indexes = c.ints_attr("ngram_indexes");
  if (indexes.empty() || std::ranges::min(indexes) < 0) c.fail("'ngram_indexes' is empty, or holds a negative index");
  c.require_rank(0, 1, 2);
  Dims dims = c.dims(0);
  dims.back() = checked_add(std::ranges::max(indexes), 1);
  c.set_dims(0, std::move(dims));
  pool_of(c).require_comparable(c.dtype(0));
}

void tfidf_reference(ReferenceContext& c) {
  const Tensor pool = pool_of(c).tensor();
  const Ngrams ngrams = read_ngrams(c, pool);
  const std::vector<int64_t> tokens = positions_in(pool, c.input(0)), &indexes = c.ints_attr("ngram_indexes");
  const std::vector<double>& weights = c.floats_attr("weights");
  const Weighting weighting = weighting_of(c);
  const int64_t length = c.shape(0).back(), width = c.output_shape().back();
  std::vector<double> y(c.output().size());
  for (int64_t row = 0; row < std::ssize(y) / width; ++row) {
    for (const auto [ngram, count] : count_ngrams(c, ngrams, std::span(tokens).subspan(row * length, length))) {
      const double weight = weighting == Weighting::tf || weights.empty() ? 1 : weights[ngram];
      double& cell = y[row * width + indexes[ngram]];
      cell = weighting == Weighting::idf ? weight : cell + count * weight;
    }
  }
  c.store(0, y);
}

}  // namespace

void add_word_ops(OpRegistry& ops) {
  ops.add({.name = "StringNormalizer",
           .since = 10,
           .attributes = "case_change_action is_case_sensitive locale stopwords",
           .types = kString,
           .shape = normalizer_shape,
           .reference = normalizer_reference});
  ops.add({.name = "TfIdfVectorizer",
           .since = 9,
           .attributes = "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
                         "pool_strings weights",
           .types = kIndices | kString,
           .shape = tfidf_shape,
           .reference = tfidf_reference});
}

}  // namespace twinrun
