// The steps of scikit-learn's text vectorizers. Their patterns and tables are made once, with the kernel.
#include <re2/re2.h>

#include <algorithm>
#include <unordered_map>

#include "backends/cpu/kernel_table.h"
#include "ops/text/letter_case.h"

namespace twinrun::cpu {
namespace {

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

Offer make_normalizer(const KernelRequest& request) {
  const Case wanted = case_change_of(request);
  if (!request.strings_attr("stopwords").empty()) return refuse("takes no stopwords");
  const auto compute = [wanted, node = NodeView(request)](std::span<const Value* const> inputs) {
    const Tensor& x = inputs[0]->tensor();
    // No words at all give one empty word.
    Tensor y(DType::string, x.size() > 0 ? x.shape() : Shape(x.rank(), 1));
    const char first = wanted == Case::lower ? 'A' : 'a';
    std::ranges::transform(x.values<std::string>(), y.values<std::string>().begin(), [&](std::string text) {
      if (wanted == Case::unchanged || !std::ranges::all_of(text, is_ascii)) return with_case(node, text, wanted);
      for (char& letter : text)
        letter = letter >= first && letter < first + 26 ? static_cast<char>(letter ^ 0x20) : letter;
      return text;
    });
    return std::vector<Value>{y};
  };
  return Kernel{.compute = compute};
}

void add_matches(const RE2& pattern, std::string_view text, int64_t least_characters,
                 std::vector<std::string_view>& tokens) {
  absl::string_view match;
  for (size_t at = 0; at <= text.size() && pattern.Match(text, at, text.size(), RE2::UNANCHORED, &match, 1);) {
    at = match.data() - text.data();
    if (std::ssize(match) - std::ranges::count_if(match, continues_character) >= least_characters) {
      tokens.emplace_back(match.data(), match.size());
      at += match.size();
      continue;
    }
    for (++at; at < text.size() && continues_character(text[at]);) ++at;
  }
}

Offer make_tokenizer(const KernelRequest& request) {
  const int64_t least = request.int_attr("mincharnum", 0);
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(true);
  const auto pattern = std::make_shared<const RE2>(request.string_attr("tokenexp", ""), options);
  if (pattern->pattern().empty() || !pattern->ok() || least < 1 || !request.strings_attr("separators").empty() ||
      request.flag_attr("mark") || !request.has_attr("pad_value"))
    return refuse("takes only a pattern of tokens, with no marks");
  const auto compute = [=, padding = request.string_attr("pad_value")](std::span<const Value* const> inputs) {
    const Tensor& x = inputs[0]->tensor();
    std::vector<std::string_view> tokens;
    std::vector<int64_t> ends{0};
    int64_t width = 0;
    for (const std::string& text : x.values<std::string>()) {
      add_matches(*pattern, text, least, tokens);
      width = std::max(width, std::ssize(tokens) - ends.back());
      ends.push_back(std::ssize(tokens));
    }
    Shape shape = x.shape();
    shape.push_back(width);
    Tensor y(DType::string, shape);
    for (int64_t row = 0; row < x.size(); ++row) {
      const std::span cells = y.values<std::string>().subspan(row * width, width);
      std::fill(std::copy(tokens.begin() + ends[row], tokens.begin() + ends[row + 1], cells.begin()), cells.end(),
                padding);
    }
    return std::vector<Value>{y};
  };
  return Kernel{.compute = compute};
}

/// The pool's n-grams, as a tree of their words.
class NgramTree {
 public:
  /// Nothing, if the attributes contradict each other; the reference kernel then says how.
  static std::optional<NgramTree> of(const NodeView& node) {
    const std::vector<std::string>& pool = node.strings_attr("pool_strings");
    const std::vector<int64_t>&starts = node.ints_attr("ngram_counts"), &columns = node.ints_attr("ngram_indexes");
    const std::vector<double>& weights = node.floats_attr("weights");
    const bool weighs = !weights.empty() && node.string_attr("mode") != "TF";
    if (!weights.empty() && weights.size() != columns.size()) return std::nullopt;
    NgramTree tree;
    size_t count = 0;
    for (int64_t length = 1; length <= std::ssize(starts); ++length) {
      const int64_t begin = starts[length - 1], end = length < std::ssize(starts) ? starts[length] : std::ssize(pool);
      if (begin < 0 || begin > end || end > std::ssize(pool) || (end - begin) % length != 0) return std::nullopt;
      for (int64_t first = begin; first < end; first += length, ++count) {
        Entry& entry = tree.add(std::span(pool).subspan(first, length));
        if (entry.column >= 0 || count == columns.size()) return std::nullopt;
        entry = {columns[count], weighs ? weights[count] : 1, count};
      }
    }
    return count == columns.size() ? std::optional(std::move(tree)) : std::nullopt;
  }

  struct Entry {
    /// Negative for the start of a longer n-gram that is none itself.
    int64_t column = -1;
    double weight = 1;
    size_t number = 0;
  };

  /// These two are negative for what is not in the pool. The root is entry 0.
  int64_t number_of(const std::string& word) const { return found_in(words_, word); }
  int64_t after(int64_t entry, int64_t word) const { return word < 0 ? -1 : found_in(edges_, entry << 32 | word); }
  const Entry& operator[](int64_t entry) const { return entries_[entry]; }

 private:
  template <class Key>
  static int64_t found_in(const std::unordered_map<Key, int64_t>& table, const Key& key) {
    const auto found = table.find(key);
    return found != table.end() ? found->second : -1;
  }

  Entry& add(std::span<const std::string> ngram) {
    int64_t entry = 0;
    for (const std::string& word : ngram) {
      const int64_t number = words_.try_emplace(word, std::ssize(words_)).first->second;
      entry = edges_.try_emplace(entry << 32 | number, std::ssize(entries_)).first->second;
      if (entry == std::ssize(entries_)) entries_.emplace_back();
    }
    return entries_[entry];
  }

  std::unordered_map<std::string, int64_t> words_;
  std::unordered_map<int64_t, int64_t> edges_;
  std::vector<Entry> entries_{1};
};

struct NgramRange {
  int64_t shortest, longest, most_skip;
};

/// The entry of each occurrence in a row of words' numbers.
void find_ngrams(const NgramTree& tree, const NgramRange& range, std::span<const int64_t> words,
                 std::vector<int64_t>& found) {
  const int64_t size = std::ssize(words);
  for (int64_t stride = 1; stride <= std::min(range.most_skip, size) + 1; ++stride) {
    for (int64_t start = 0; start < size; ++start) {
      for (int64_t entry = 0, at = start, length = 1; at < size && length <= range.longest; at += stride, ++length) {
        entry = tree.after(entry, words[at]);
        if (entry < 0) break;
        if (length >= range.shortest && (length > 1 || stride == 1) && tree[entry].column >= 0) found.push_back(entry);
      }
    }
  }
}

Offer make_tfidf(const KernelRequest& request) {
  std::optional<NgramTree> read = request.type(0).dtype == DType::string ? NgramTree::of(request) : std::nullopt;
  if (!read) return refuse("needs a valid pool of strings");
  const NgramRange range{request.int_attr("min_gram_length"), request.int_attr("max_gram_length"),
                         request.int_attr("max_skip_count")};
  const auto run = [range, tree = std::make_shared<const NgramTree>(std::move(*read)),
                    width = std::ranges::max(request.ints_attr("ngram_indexes")) + 1,
                    counts = request.string_attr("mode") != "IDF"](const RunContext& r) {
    const Tensor& x = r.input(0);
    const int64_t length = x.shape().back();
    Tensor& y = r.output();
    std::ranges::fill(y.values<float>(), 0.0F);
    std::vector<int64_t> words(length), found;
    for (int64_t row = 0; row < y.size() / width; ++row) {
      std::ranges::transform(x.values<std::string>().subspan(row * length, length), words.begin(),
                             [&](const std::string& word) { return tree->number_of(word); });
      found.clear();
      find_ngrams(*tree, range, words, found);
      // Of several n-grams in one column, the last in the pool gives the weight that is not counted.
      std::ranges::sort(found, {}, [&](int64_t entry) { return (*tree)[entry].number; });
      for (auto first = found.begin(); first != found.end();) {
        const auto last = std::find_if(first, found.end(), [&](int64_t entry) { return entry != *first; });
        const NgramTree::Entry& entry = (*tree)[*first];
        float& cell = y.values<float>()[row * width + entry.column];
        cell = static_cast<float>(counts ? cell + static_cast<double>(last - first) * entry.weight : entry.weight);
        first = last;
      }
    }
  };
  return Kernel{.prepare = [run](const PrepareContext&) { return Prepared{.run = run}; }};
}

}  // namespace

void add_text_kernels(KernelTable& table) {
  table.add({"StringNormalizer"}, {"normalizer.ascii", kString, make_normalizer});
  table.add({"com.microsoft::Tokenizer"}, {"tokenizer.compiled", kString, make_tokenizer});
  table.add({"TfIdfVectorizer"}, {"tfidf.tree", kFloat32, make_tfidf});
}

}  // namespace twinrun::cpu
