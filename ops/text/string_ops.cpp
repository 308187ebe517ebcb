// Joins, matches and splits strings.
#include <re2/re2.h>

#include <deque>

#include "ops/common/op.h"
#include "ops/math/broadcast.h"

namespace twinrun {
namespace {

using Pieces = std::vector<std::string_view>;

void concat_shape(ShapeContext& c) {
  c.require_type(1, kString);
  broadcast_shape(c);
}

void concat_reference(ReferenceContext& c) {
  const Tensor a = broadcast_input(c, 0), b = broadcast_input(c, 1);
  std::ranges::transform(a.values<std::string>(), b.values<std::string>(), c.output().values<std::string>().begin(),
                         std::plus());
}

/// A regular expression that is known to be valid.
class Regex : public RE2 {
 public:
  Regex(const NodeView& c, const std::string& text, bool prefers_longest = false) : RE2(text, quiet(prefers_longest)) {
    if (!ok()) c.fail("the pattern '{}' is invalid: {}", text, error());
  }

  /// The first match in `text` from `start` on.
  std::optional<std::string_view> search(std::string_view text, size_t start) const {
    absl::string_view match;
    if (start > text.size() || !Match(text, start, text.size(), UNANCHORED, &match, 1)) return std::nullopt;
    return std::string_view(match.data(), match.size());
  }

 private:
  static Options quiet(bool prefers_longest) {
    Options options(Quiet);
    options.set_longest_match(prefers_longest);
    return options;
  }
};

void full_match_shape(ShapeContext& c) {
  c.set_dtype(0, DType::boolean);
  same_shape(c);
}

void full_match_reference(ReferenceContext& c) {
  const Regex regex(c, c.string_attr("pattern", ""));
  std::ranges::transform(c.input(0).values<std::string>(), c.output().values<bool>().begin(),
                         [&](const std::string& text) { return RE2::FullMatch(text, regex); });
}

/// The shape rule of an output with a new last axis, as long as the longest list of pieces.
void pieces_shape(ShapeContext& c) {
  Dims dims = c.dims(0);
  dims.push_back(Dim::symbol());
  c.set_dims(0, std::move(dims));
}

void store_pieces(ReferenceContext& c, const std::vector<Pieces>& rows, std::string_view padding) {
  size_t width = 0;
  for (const Pieces& row : rows) width = std::max(width, row.size());
  Shape shape = c.shape(0);
  shape.push_back(static_cast<int64_t>(width));
  Tensor y(DType::string, shape);
  auto next = y.values<std::string>().begin();
  for (const Pieces& row : rows) next = std::fill_n(std::ranges::copy(row, next).out, width - row.size(), padding);
  c.set_output(0, y);
}

/// A negative `most_splits` sets no limit.
Pieces split_on(std::string_view text, std::string_view delimiter, int64_t most_splits) {
  Pieces pieces;
  for (size_t end; std::ssize(pieces) != most_splits && (end = text.find(delimiter)) != text.npos;) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + delimiter.size());
  }
  pieces.push_back(text);
  return pieces;
}

Pieces split_on_whitespace(std::string_view text, int64_t most_splits) {
  constexpr std::string_view kWhitespace = " \t\n\v\f\r";
  text = text.substr(0, text.find_last_not_of(kWhitespace) + 1);
  Pieces pieces;
  while (!text.empty()) {
    text.remove_prefix(text.find_first_not_of(kWhitespace));
    pieces.push_back(std::ssize(pieces) == most_splits ? text : text.substr(0, text.find_first_of(kWhitespace)));
    text.remove_prefix(pieces.back().size());
  }
  return pieces;
}

void split_shape(ShapeContext& c) {
  c.set_dtype(1, DType::i64);
  c.set_dims(1, c.dims(0));
  pieces_shape(c);
}

void split_reference(ReferenceContext& c) {
  const std::string delimiter = c.string_attr("delimiter", "");
  const int64_t most_splits = c.int_attr("maxsplit", -1);
  std::vector<Pieces> rows;
  std::vector<int64_t> counts;
  for (const std::string& text : c.input(0).values<std::string>()) {
    rows.push_back(delimiter.empty() ? split_on_whitespace(text, most_splits) : split_on(text, delimiter, most_splits));
    counts.push_back(std::ssize(rows.back()));
  }
  store_pieces(c, rows, "");
  c.store(1, counts);
}

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

/// The position after the UTF-8 character that starts at `start`.
size_t next_character(std::string_view text, size_t start) {
  size_t end = start + 1;
  while (end < text.size() && !starts_character(text[end])) ++end;
  return end;
}

/// Tokens are the matches of `tokenexp`, or what lies between matches of `separators`, or with one empty separator the
/// characters. scikit-learn's text vectorizers are exported with it.
class Tokenizer {
 public:
  explicit Tokenizer(const NodeView& c) : least_characters_(c.int_attr("mincharnum")) {
    const std::vector<std::string>& separators = c.strings_attr("separators");
    const std::string token = c.string_attr("tokenexp", "");
    if (separators.empty() == token.empty()) c.fail("it needs either 'separators' or 'tokenexp'");
    if (least_characters_ < 1) c.fail("'mincharnum' is {}; expected 1 or more", least_characters_);
    if (separators.empty() || separators == std::vector<std::string>{""}) {
      token_.emplace(c, token.empty() ? "(?s)." : token, /*prefers_longest=*/true);
    } else {
      for (const std::string& separator : separators) separators_.emplace_back(c, separator, /*prefers_longest=*/true);
    }
  }

  Pieces tokens_of(std::string_view text) const {
    if (token_) return matches(text);
    Pieces tokens{text};
    for (const Regex& separator : separators_) {
      Pieces finer;
      for (std::string_view token : tokens) add_gaps(token, separator, finer);
      tokens = std::move(finer);
    }
    return tokens;
  }

 private:
  bool is_long_enough(std::string_view token) const {
    return std::ranges::count_if(token, starts_character) >= least_characters_;
  }

  Pieces matches(std::string_view text) const {
    Pieces tokens;
    for (size_t start = 0; const auto match = token_->search(text, start);) {
      start = match->data() - text.data();
      if (is_long_enough(*match)) tokens.push_back(*match);
      start = is_long_enough(*match) ? start + match->size() : next_character(text, start);
    }
    return tokens;
  }

  void add_gaps(std::string_view text, const Regex& separator, Pieces& gaps) const {
    for (size_t start = 0; start < text.size();) {
      const std::string_view match = separator.search(text, start).value_or(text.substr(text.size()));
      const size_t end = match.data() - text.data();
      if (is_long_enough(text.substr(start, end - start))) gaps.push_back(text.substr(start, end - start));
      start = match.empty() ? next_character(text, end) : end + match.size();
    }
  }

  int64_t least_characters_;
  std::optional<Regex> token_;
  std::deque<Regex> separators_;
};

void tokenizer_reference(ReferenceContext& c) {
  const Tokenizer tokenizer(c);
  std::vector<Pieces> rows;
  for (const std::string& text : c.input(0).values<std::string>()) rows.push_back(tokenizer.tokens_of(text));
  if (c.flag_attr("mark") && !std::ranges::all_of(rows, &Pieces::empty)) {
    for (Pieces& row : rows) {
      row.insert(row.begin(), "\x02");
      row.emplace_back("\x03");
    }
  }
  store_pieces(c, rows, c.string_attr("pad_value"));
}

}  // namespace

void add_string_ops(OpRegistry& ops) {
  ops.add({.name = "StringConcat",
           .since = 20,
           .inputs = {2},
           .types = kString,
           .shape = concat_shape,
           .reference = concat_reference});
  ops.add({.name = "RegexFullMatch",
           .since = 20,
           .attributes = "pattern",
           .types = kString,
           .shape = full_match_shape,
           .reference = full_match_reference});
  ops.add({.name = "StringSplit",
           .since = 20,
           .outputs = {1, 2},
           .attributes = "delimiter maxsplit",
           .types = kString,
           .shape = split_shape,
           .reference = split_reference});
  ops.add({.name = "Tokenizer",
           .domain = kMicrosoftDomain,
           .attributes = "mark mincharnum pad_value separators tokenexp",
           .types = kString,
           .shape = pieces_shape,
           .reference = tokenizer_reference});
}

}  // namespace twinrun
