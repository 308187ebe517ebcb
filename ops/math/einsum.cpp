#include "ops/math/einsum.h"

#include <algorithm>

#include "runtime/core/dtype.h"

namespace twinrun {
namespace {

constexpr std::string_view kEllipsis = "...";
constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Counted from the back, so that ellipses of different lengths line up as in broadcasting.
Labels ellipsis_labels(int count) {
  Labels labels;
  for (int i = count; i > 0; --i) labels += static_cast<char>(i);
  return labels;
}

Labels labels_of(const NodeView& node, std::string term, int ellipsis_rank) {
  const size_t dots = term.find(kEllipsis);
  if (dots != std::string::npos) term.erase(dots, kEllipsis.size());
  if (term.find_first_not_of(kLetters) != std::string::npos) {
    node.fail("the equation '{}' is malformed; each term may hold letters and one '...'", node.string_attr("equation"));
  }
  return dots == std::string::npos ? term : term.insert(dots, ellipsis_labels(ellipsis_rank));
}

Labels filtered(const Labels& labels, const Labels& others, bool wants_members) {
  Labels result;
  for (char label : labels) {
    if ((others.find(label) != Labels::npos) == wants_members && result.find(label) == Labels::npos) result += label;
  }
  return result;
}

Labels letters_used_once(const Labels& used) {
  Labels letters;
  for (char letter : kLetters) {
    if (std::ranges::count(used, letter) == 1) letters += letter;
  }
  return letters;
}

}  // namespace

Labels among(const Labels& labels, const Labels& others) { return filtered(labels, others, true); }

Labels except(const Labels& labels, const Labels& others) { return filtered(labels, others, false); }

Labels Equation::needed_from(size_t first) const {
  Labels needed = output;
  for (size_t i = first; i < inputs.size(); ++i) needed += inputs[i];
  return needed;
}

Contraction::Contraction(const Labels& a, const Labels& b, const Labels& kept)
    : batch(among(among(a, b), kept)),
      rows(among(except(a, b), kept)),
      columns(among(except(b, a), kept)),
      summed(except(a + b, kept)) {}

Equation parse_equation(const NodeView& node, const std::vector<int>& ranks) {
  const std::string& given = node.string_attr("equation");
  std::string text = given;
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::vector<std::string> terms(1);
  for (char character : text.substr(0, arrow)) {
    if (character == ',') {
      terms.emplace_back();
    } else {
      terms.back() += character;
    }
  }
  if (terms.size() != ranks.size())
    node.fail("the equation '{}' has {} terms for {} inputs", given, terms.size(), ranks.size());

  Equation equation;
  int widest_ellipsis = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const int spare = std::max(0, ranks[i] - static_cast<int>(labels_of(node, terms[i], 0).size()));
    equation.inputs.push_back(labels_of(node, terms[i], spare));
    if (std::ssize(equation.inputs[i]) != ranks[i] || spare >= kLetters[0]) {
      node.fail("the term '{}' does not fit input {}, of rank {}", terms[i], i, ranks[i]);
    }
    widest_ellipsis = std::max(widest_ellipsis, spare);
  }
  const Labels used = equation.needed_from(0);
  equation.output = arrow == std::string::npos ? ellipsis_labels(widest_ellipsis) + letters_used_once(used)
                                               : labels_of(node, text.substr(arrow + 2), widest_ellipsis);
  if (among(equation.output, used) != equation.output) {
    node.fail("the output of the equation '{}' repeats a letter, or has one that no input has", given);
  }
  return equation;
}

namespace {

struct LabelledWire {
  Wire* wire;
  Labels labels;

  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
  std::vector<int64_t> axes(const Labels& of) const {
    std::vector<int64_t> result;
    for (char label : of) result.push_back(axis(label));
    return result;
  }
  Dim dim(char label) const { return wire->type.dims ? (*wire->type.dims)[axis(label)] : Dim::symbol(); }
};

/// Sizes are read with Shape, so that they may be symbols.
class EinsumWriter {
 public:
  explicit EinsumWriter(Expansion& expansion) : e_(&expansion) {}

  LabelledWire summed_down_to(const LabelledWire& x, const Labels& kept) {
    const Labels summed = except(x.labels, kept);
    if (summed.empty()) return x;
    return {e_->add("ReduceSum", {x.wire, e_->ints(x.axes(summed))}, {{"keepdims", int64_t{0}}}),
            among(x.labels, kept)};
  }

  /// Labels that `x` lacks become axes of length 1.
  Wire* arranged(const LabelledWire& x, const Labels& order) {
    const Labels own = among(order, x.labels), missing = except(order, x.labels);
    Wire* wire = own == x.labels ? x.wire : e_->add("Transpose", {x.wire}, {{"perm", x.axes(own)}});
    return missing.empty() ? wire : e_->add("Unsqueeze", {wire, e_->ints(LabelledWire{wire, order}.axes(missing))});
  }

  LabelledWire product(LabelledWire a, LabelledWire b, const Labels& kept) {
    const Contraction parts(a.labels, b.labels, kept);
    const Labels labels = parts.result();
    if (parts.summed.empty()) return {e_->add("Mul", {arranged(a, labels), arranged(b, labels)}), labels};
    a = widened(a, b, parts.summed);
    b = widened(b, a, parts.summed);
    Wire* result = e_->add("MatMul", {matrices(a, parts.batch, parts.rows, parts.summed),
                                      matrices(b, parts.batch, parts.summed, parts.columns)});
    if (parts.rows.size() == 1 && parts.columns.size() == 1) return {result, labels};
    std::vector<Wire*> sizes;
    for (char label : parts.batch) sizes.push_back(size({result, labels}, label));
    for (char label : parts.rows) sizes.push_back(size(a, label));
    for (char label : parts.columns) sizes.push_back(size(b, label));
    return {reshaped(result, sizes), labels};
  }

 private:
  Wire* size(const LabelledWire& x, char label) {
    if (x.dim(label).is_number()) return e_->ints({x.dim(label).number()});
    return e_->add("Shape", {x.wire}, {{"start", x.axis(label)}, {"end", x.axis(label) + 1}});
  }

  Wire* merged_size(const LabelledWire& x, const Labels& labels) {
    if (labels.empty()) return e_->ints({1});
    Wire* total = size(x, labels[0]);
    for (char label : labels.substr(1)) total = e_->add("Mul", {total, size(x, label)});
    return total;
  }

  Wire* joined(const std::vector<Wire*>& sizes) {
    return sizes.empty() ? e_->ints({}) : e_->add("Concat", sizes, {{"axis", int64_t{0}}});
  }

  Wire* reshaped(Wire* x, const std::vector<Wire*>& sizes) {
    return e_->add("Reshape", {x, joined(sizes)}, {{"allowzero", int64_t{1}}});
  }

  /// Einsum broadcasts an axis of length 1 even where it is summed over, which MatMul does not.
  LabelledWire widened(const LabelledWire& x, const LabelledWire& other, const Labels& summed) {
    if (std::ranges::all_of(summed, [&](char label) { return x.dim(label).absorbs(other.dim(label)); })) return x;
    std::vector<Wire*> sizes;
    for (char label : x.labels)
      sizes.push_back(summed.find(label) == Labels::npos ? e_->ints({1}) : size(other, label));
    return {e_->add("Expand", {x.wire, joined(sizes)}), x.labels};
  }

  Wire* matrices(const LabelledWire& x, const Labels& batch, const Labels& rows, const Labels& columns) {
    Wire* wire = arranged(x, batch + rows + columns);
    if (rows.size() == 1 && columns.size() == 1) return wire;
    std::vector<Wire*> sizes;
    for (char label : batch) sizes.push_back(size(x, label));
    sizes.insert(sizes.end(), {merged_size(x, rows), merged_size(x, columns)});
    return reshaped(wire, sizes);
  }

  Expansion* e_;
};

}  // namespace

std::vector<Wire*> expand_einsum(Expansion& e) {
  constexpr TypeSet kWideTypes{DType::f32, DType::f64, DType::i32, DType::i64};
  std::vector<int> ranks;
  for (const Wire* input : e.node().inputs) {
    if (input == nullptr || !input->type.dims || !kWideTypes.contains(input->type.dtype)) return {};
    ranks.push_back(input->type.rank());
  }
  const Equation equation = parse_equation(e, ranks);
  if (std::ranges::any_of(equation.inputs, [](const Labels& labels) { return among(labels, labels) != labels; }))
    return {};

  EinsumWriter writer(e);
  LabelledWire result = writer.summed_down_to({e.input(0), equation.inputs[0]}, equation.needed_from(1));
  for (int i = 1; i < std::ssize(ranks); ++i) {
    const Labels kept = equation.needed_from(i + 1);
    result =
        writer.product(result, writer.summed_down_to({e.input(i), equation.inputs[i]}, kept + result.labels), kept);
  }
  Wire* output = writer.arranged(result, equation.output);
  return {output == e.input(0) ? e.add("Identity", {output}) : output};
}

}  // namespace twinrun
