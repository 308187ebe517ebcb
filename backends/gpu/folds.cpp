// Operators that fold some axes: reductions, softmax and normalizations. A row is the elements along those axes.
#include "operators.h"

namespace twinrun::gpu {
namespace {

constexpr int64_t kRowsPerGroup = 64;

/// The input's, but with an axis for the groups of a GroupNormalization, and one for all that a group holds.
Sizes grouped_sizes(const NodeView& node) {
  const Sizes sizes = node.input(0).sizes();
  const int64_t groups = node.int_attr("num_groups", 0);
  return groups > 0 ? Sizes{sizes[0], groups, product(sizes, 1) / groups} : sizes;
}

/// The loops over one row, which a work item has to itself, or shares with its group.
class Row {
 public:
  /// Gets an element, its position in the row, and its index in the input.
  using Term = std::function<Code(const Code& v, const Code& position, const Code& at)>;

  Row(Writer& w, const NodeView& node, const std::vector<bool>& is_folded, bool may_share)
      : w_(w), node_(node), kept_(Strides::dense(grouped_sizes(node))), folded_(kept_) {
    for (size_t axis = 0; axis < is_folded.size(); ++axis) (is_folded[axis] ? kept_ : folded_).sizes[axis] = 1;
    const int64_t length = product(folded_.sizes), rows = product(kept_.sizes);
    // Neighbouring work items should read neighbouring elements. On a processor, sharing a row gains only precision.
    const bool is_across = rows >= 4096 && length > 1 && folded_.joined().steps.back() != 1;
    if (may_share && length >= (w.hardware().is_gpu && !is_across ? 32 : 1024)) width_ = length >= 2048 ? 256 : 64;
    length_ = w.number(length);
  }

  Launch write(const std::function<void()>& statements) {
    const int64_t rows = product(kept_.sizes);
    if (width_ > 1) w_.line("local ulong shared[$];", width_);
    row_ = w_.let_int(width_ > 1 ? "get_group_id(0)" : "get_global_id(0)");
    lane_ = w_.let_int(width_ > 1 ? "get_local_id(0)" : "0");
    w_.block(width_ > 1 ? "" : code("if ($ < $)", row_, w_.number(rows)), [&] {
      first_ = w_.place(row_, kept_);
      statements();
    });
    return width_ > 1 ? w_.launch(rows, width_) : w_.launch(tiles_of(rows, kRowsPerGroup), kRowsPerGroup);
  }

  /// `join` has two places. All work items of the row get the result.
  Code fold(const Code& type, const Code& start, std::string_view join, const Term& term) {
    const Code total = w_.let(type, start);
    each([&](const Code& v, const Code& position, const Code& at) {
      w_.line("$ = $;", total, code(join, total, w_.let(type, term(v, position, at))));
    });
    if (width_ == 1) return total;
    const auto shared = [&](const Code& lane) { return code("((local $*)shared)[$]", type, lane); };
    w_.line("$ = $;", shared(lane_), total);
    w_.block(code("for (int step = $; step > 0; step /= 2)", width_ / 2), [&] {
      w_.line("barrier(CLK_LOCAL_MEM_FENCE);");
      w_.line("if ($ < step) $ = $;", lane_, shared(lane_), code(join, shared(lane_), shared(lane_ + " + step")));
    });
    w_.line("barrier(CLK_LOCAL_MEM_FENCE); $ = $; barrier(CLK_LOCAL_MEM_FENCE);", total, shared("0"));
    return total;
  }

  /// `formula` is of the element `v`.
  Term of(const Code& formula) {
    return [this, formula](const Code& v, const Code&, const Code&) {
      const Code term = w_.let(type(), "0");
      w_.line("{ const $ v = $; $ = $; }", type(), v, term, formula);
      return term;
    };
  }
  Code sum(const Code& formula) { return fold(type(), "0", "$ + $", of(formula)); }
  Code mean(const Code& formula) { return w_.let("float", code("$ / $", sum(formula), length_)); }
  Code extreme(bool is_largest) {
    if (type() == "float")
      return fold("float", is_largest ? "-INFINITY" : "INFINITY", is_largest ? "larger($, $)" : "smaller($, $)",
                  of("v"));
    const int32_t dtype = node_.input(0).dtype;
    const Code highest = dtype == TWINRUN_BOOL ? "1"
                                               : code("($)(~0ul >> $)", type(),
                                                      64 - plugin::bit_width(dtype) + (type()[0] == 'u' ? 0 : 1));
    const Code lowest = type()[0] == 'u' ? "0" : "~" + highest;
    return fold(type(), is_largest ? lowest : highest, is_largest ? "max($, $)" : "min($, $)", of("v"));
  }

  /// For a result with one element for each row.
  void give(const Code& result) {
    w_.block(code("if ($ == 0)", lane_), [&] { w_.finish(node_, row_, result); });
  }
  /// For one of the input's shape.
  void give_each(const Term& term) {
    each([&](const Code& v, const Code& position, const Code& at) { w_.finish(node_, at, term(v, position, at)); });
  }

  Code type() const { return type_name(node_.input(0).dtype); }
  /// Has the row read from its end.
  void reverse() { is_reversed_ = true; }

 private:
  void each(const std::function<void(const Code& v, const Code& position, const Code& at)>& statements) {
    w_.loop(lane_, length_, std::to_string(width_), [&](const Code& step) {
      const Code position = is_reversed_ ? w_.let_int(code("$ - 1 - $", length_, step)) : step;
      const Code at = w_.let_int(code("$ + $", first_, w_.place(position, folded_)));
      statements(w_.element(node_.raw().inputs[0], at), position, at);
    });
  }

  Writer& w_;
  const NodeView& node_;
  Strides kept_, folded_;
  int64_t width_ = 1;
  bool is_reversed_ = false;
  Code length_, row_, lane_, first_;
};

using Body = void (*)(Writer& w, const NodeView& node, Row& row);

void normalize(Writer& w, const NodeView& node, Row& row) {
  Code centred = "v";
  // The mean is taken in two steps, so that a large offset does not cost precision.
  for (int step = 0; step < 2 && node.op() != "RMSNormalization"; ++step)
    centred = code("($ - $)", centred, row.mean(centred));
  const Code variance = row.mean(code("$ * $", centred, centred));
  const Code deviation = w.let("float", code("sqrt($ + $)", variance, w.real(node.float_attr("epsilon", 1e-5))));
  const auto parameter = [&](size_t input, const Code& at) {
    if (node.op() == "LayerNormalization" || node.op() == "RMSNormalization") return w.operand(node, input, at);
    // There is one for each channel, or for each group.
    const Sizes sizes = node.output().sizes();
    const int64_t count = node.input(input).size();
    return w.element(node.raw().inputs[input], w.place(at, {{sizes[0], count, product(sizes, 1) / count}, {0, 1, 0}}));
  };
  row.give_each([&](const Code& v, const Code& position, const Code& at) {
    const Code scaled = code("$ / $ * $", row.of(centred)(v, position, at), deviation, parameter(1, at));
    return node.has_input(2) ? code("$ + $", scaled, parameter(2, at)) : scaled;
  });
}

void softmax(Writer& w, const NodeView& node, Row& row) {
  const Code most = row.extreme(true), sum = row.sum(code("exp(v - $)", most));
  if (node.op() == "ReduceLogSumExp") return row.give(code("isinf($) ? $ : $ + log($)", most, most, most, sum));
  if (node.op() == "Softmax") return row.give_each(row.of(code("exp(v - $) / $", most, sum)));
  row.give_each(row.of(code("v - $ - $", most, w.let("float", code("log($)", sum)))));
}

void rank(Writer& w, const NodeView& node, Row& row) {
  const Code best = row.extreme(node.op() == "ArgMax"),
             order = w.number(node.int_attr("select_last_index", 0) != 0 ? -1 : 1);
  const Code first = row.fold("int", "INT_MAX", "min($, $)", [&](const Code& v, const Code& position, const Code&) {
    return code("$ == $ || $ != $ ? $ * $ : INT_MAX", v, best, v, v, order, position);
  });
  row.give(code("$ * $", order, first));
}

void running_sum(Writer& w, const NodeView& node, Row& row) {
  if (node.int_attr("reverse", 0) != 0) row.reverse();
  const Code total = w.let(row.type(), "0");
  row.give_each([&](const Code& v, const Code&, const Code&) {
    const Code before = w.let(row.type(), total);
    w.line("$ += $;", total, v);
    return node.int_attr("exclusive", 0) != 0 ? before : total;
  });
}

void largest(Writer& /*w*/, const NodeView& /*node*/, Row& row) { row.give(row.extreme(true)); }
void average(Writer& /*w*/, const NodeView& /*node*/, Row& row) { row.give(row.mean("v")); }

const std::map<std::string, Body> kBodies{
    {"ArgMax", rank},
    {"ArgMin", rank},
    {"CumSum", running_sum},
    {"GlobalAveragePool", average},
    {"GlobalMaxPool", largest},
    {"GroupNormalization", normalize},
    {"InstanceNormalization", normalize},
    {"LayerNormalization", normalize},
    {"LogSoftmax", softmax},
    {"RMSNormalization", normalize},
    {"ReduceL1", [](Writer&, const NodeView&, Row& row) { row.give(row.sum("fabs(v)")); }},
    {"ReduceL2", [](Writer&, const NodeView&, Row& row) { row.give(code("sqrt($)", row.sum("v * v"))); }},
    {"ReduceLogSum", [](Writer&, const NodeView&, Row& row) { row.give(code("log($)", row.sum("v"))); }},
    {"ReduceLogSumExp", softmax},
    {"ReduceMax", largest},
    {"ReduceMean", average},
    {"ReduceMin", [](Writer&, const NodeView&, Row& row) { row.give(row.extreme(false)); }},
    {"ReduceProd", [](Writer&, const NodeView&, Row& row) { row.give(row.fold("float", "1", "$ * $", row.of("v"))); }},
    {"ReduceSum", [](Writer&, const NodeView&, Row& row) { row.give(row.sum("v")); }},
    {"ReduceSumSquare", [](Writer&, const NodeView&, Row& row) { row.give(row.sum("v * v")); }},
    {"Softmax", softmax},
};

bool reduces(const NodeView& node) { return node.op().starts_with("Reduce"); }

Offer offer_fold(const NodeView& node) {
  const std::string op = node.op();
  const bool takes_integers =
      op.starts_with("Arg") || op == "CumSum" || op == "ReduceSum" || op == "ReduceMax" || op == "ReduceMin";
  const bool normalizes = op.ends_with("Normalization");
  require_reals(node, takes_integers && is_whole(node.input(0).dtype) ? 0 : normalizes ? 3 : 1);
  const char* kernel = normalizes ? "normalize" : op.ends_with("Softmax") ? "softmax" : "reduce";
  return {kernel, TWINRUN_AS_FOLD, normalizes ? 0 : 0b10U};
}

std::vector<bool> folded_axes(const NodeView& node) {
  const std::string op = node.op();
  const auto rank = static_cast<int>(grouped_sizes(node).size());
  std::vector<bool> is_folded(rank);
  if (reduces(node) || op == "CumSum" || op.starts_with("Arg")) {
    const Sizes axes = op.starts_with("Arg") ? node.ints_attr("axis", {0}) : list_from(node, "axes", 1);
    if (axes.empty() && node.int_attr("noop_with_empty_axes", 0) == 0) is_folded.flip();
    for (const int64_t axis : axes) is_folded[from_front(axis, rank)] = true;
    return is_folded;
  }
  const bool is_softmax = op.ends_with("Softmax"), flattens = is_softmax && node.opset() < 13;
  const bool is_spatial = op.starts_with("Global") || op.starts_with("Group") || op.starts_with("Instance");
  const int64_t first = is_spatial ? 2 : from_front(node.int_attr("axis", flattens ? 1 : -1), rank);
  for (int axis = 0; axis < rank; ++axis) is_folded[axis] = is_softmax && !flattens ? axis == first : axis >= first;
  return is_folded;
}

Launch fold_rows(Writer& w, const NodeView& node) {
  Row row(w, node, folded_axes(node), /*may_share=*/node.op() != "CumSum");
  return row.write([&] { kBodies.at(node.op())(w, node, row); });
}

}  // namespace

void add_folds(Operators& operators) {
  for (const auto& [op, body] : kBodies) operators[op] = {.offer = offer_fold, .core = fold_rows};
}

}  // namespace twinrun::gpu
