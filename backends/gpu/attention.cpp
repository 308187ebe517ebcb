// FusedAttention. A work group takes some queries through the keys, a tile at a time, and rescales its sums whenever it
// meets a larger score. So no score or weight is ever in the device's memory.
#include "operators.h"

namespace twinrun::gpu {
namespace {

enum Input : uint8_t { kQueries, kKeys, kValues, kMask, kEnds, kFirsts };

constexpr int64_t kTileKeys = 64, kTileDepth = 16;

Offer offer_attention(const NodeView& node) {
  require_reals(node, kEnds);
  return {"attention", TWINRUN_AS_PRODUCT};
}

/// A stack of matrices, and where the work group's own one starts.
struct Operand {
  View view;
  Code start;
};

class Attention {
 public:
  Attention(Writer& w, const NodeView& node) : w_(w), node_(node) {
    const Sizes permutation = node.ints_attr("perm_result");
    Sizes inverse = permutation;
    for (size_t axis = 0; axis < permutation.size(); ++axis) inverse[permutation[axis]] = static_cast<int64_t>(axis);
    y_.view.strides = Strides::dense(node.output().sizes()).permuted(inverse);
    const Sizes& sizes = y_.view.strides.sizes;
    rank_ = sizes.size();
    queries_ = sizes[rank_ - 2];
    width_ = sizes.back();
    // While a model decodes, there is one query, and all work items share it.
    tile_queries_ = queries_ < 4 ? 1 : 16;
    lanes_ = queries_ < 4 ? 64 : 16;
    tile_width_ = width_ <= 64 ? 64 : 128;
  }

  Launch write() {
    w_.line("local float q_tile[$][$], k_tile[$][$], scores[$][$], weights[$][$];", tile_queries_, kTileDepth + 1,
            kTileDepth, kTileKeys + 1, tile_queries_, kTileKeys + 1, tile_queries_, kTileKeys + 1);
    w_.line("const int item = get_local_id(0), row = item / $, lane = item % $;", lanes_, lanes_);
    const Sizes tiles{product(y_.view.strides.sizes, 0, rank_ - 2), tiles_of(queries_, tile_queries_),
                      tiles_of(width_, tile_width_)};
    const std::vector<Code> at = w_.coordinates(w_.let_int("get_group_id(0)"), tiles);
    find_operands(at[0]);
    w_.line(
        "const int queries = $, width = $, first_query = $ * $, query = first_query + row, first_column = $ * $ + "
        "lane;",
        w_.number(queries_), w_.number(width_), at[1], tile_queries_, at[2], tile_width_);
    find_keys();
    w_.line("float most = -INFINITY, total = 0, sums[$] = {0};", tile_width_ / lanes_);
    w_.line("bool sees_a_key = false;");
    w_.block(code("for (int start = first_key; start < end_key; start += $)", kTileKeys), [&] {
      multiply_keys();
      end_loop();
      write_scores();
      write_weights();
      multiply_values();
    });
    end_loop();
    give_results();
    return w_.launch(product(tiles), group_size());
  }

 private:
  int64_t group_size() const { return tile_queries_ * lanes_; }
  int64_t lane_keys() const { return kTileKeys / lanes_; }

  /// PoCL takes a branch that directly follows a loop with barriers to be the same for all work items.
  void end_loop() { w_.line("barrier(CLK_LOCAL_MEM_FENCE);"); }

  /// `strides` has the batch of the result, unless neighbouring heads share each of its own.
  Code start_of(const Strides& strides, const Code& matrix, int64_t group = 1) {
    Strides batch = strides.axes(0, rank_ - 2);
    batch.offset = strides.offset;
    if (group > 1) {
      batch.sizes.insert(batch.sizes.begin() + 2, group);
      batch.steps.insert(batch.steps.begin() + 2, 0);
    }
    return w_.place(matrix, batch);
  }

  Operand operand(Input input, const char* permutation, const Code& matrix, int64_t group = 1) {
    const View view = w_.view_of(node_, input);
    const Strides given = view.strides.permuted(node_.ints_attr(permutation));
    Sizes sizes = y_.view.strides.sizes;
    if (input == kMask) {
      sizes.back() = keys_;
    } else {
      std::copy(given.sizes.end() - 2, given.sizes.end(), sizes.end() - 2);
    }
    if (group > 1) sizes[1] /= group;
    const Strides strides = given.broadcast_to(sizes);
    return {{view.source, strides}, start_of(strides, matrix, group)};
  }

  void find_operands(const Code& matrix) {
    const int64_t group = node_.int_attr("group", 1);
    q_ = operand(kQueries, "perm_q", matrix);
    k_ = operand(kKeys, "perm_k", matrix, group);
    v_ = operand(kValues, "perm_v", matrix, group);
    keys_ = v_.view.strides.sizes[rank_ - 2];
    if (node_.has_input(kMask)) mask_ = operand(kMask, "", matrix);
    y_.start = start_of(y_.view.strides, matrix);
    if (node_.has_input(kEnds)) sequence_ = w_.let_int(code("$ / $", matrix, w_.number(y_.view.strides.sizes[1])));
  }

  Code index(const Operand& x, const Code& row, const Code& column) {
    const Strides& strides = x.view.strides;
    return w_.let_int(code("$ + $ + $", x.start, w_.place(row, strides.axes(rank_ - 2, rank_ - 1)),
                           w_.place(column, strides.axes(rank_ - 1, rank_))));
  }
  Code element(const Operand& x, const Code& row, const Code& column) {
    return w_.element(x.view.source, index(x, row, column));
  }

  /// A query's first key, or its end.
  Code limit(Input input, const Code& query) {
    if (!node_.has_input(input)) return "0";
    const View view = w_.view_of(node_, input);
    const Strides strides = view.strides.broadcast_to({y_.view.strides.sizes[0], queries_});
    const Code at = w_.let_int(code("$ + $ * $ + $ * $", w_.number(strides.offset), sequence_,
                                    w_.number(strides.steps[0]), query, w_.number(strides.steps[1])));
    return w_.let_int(code("clamp($, (long)0, (long)keys)", w_.element(view.source, at)));
  }

  /// What lies beyond all the queries' keys may be anything, such as the unused room of a cache.
  void find_keys() {
    w_.line("const int keys = $;", w_.number(keys_));
    w_.line("int first_key = 0, end_key = keys, own_first = 0, own_end = keys;");
    if (!node_.has_input(kEnds)) return;
    w_.block("if (query < queries)",
             [&] { w_.line("own_first = $; own_end = $;", limit(kFirsts, "query"), limit(kEnds, "query")); });
    if (node_.int_attr("skips_unseen_keys", 0) == 0) return;
    w_.line("first_key = keys; end_key = 0;");
    w_.loop("0", "queries", "1", [&](const Code& query) {
      w_.line("first_key = min(first_key, $); end_key = max(end_key, $);", limit(kFirsts, query), limit(kEnds, query));
    });
  }

  /// A loop over a work item's own keys or columns, which the compiler unrolls.
  void for_own(int64_t count, const Writer::Statements& statements) {
    w_.block(code("for (int own = 0; own < $; ++own)", count), statements);
  }

  void multiply_keys() {
    const Code depth = w_.number(q_.view.strides.sizes.back());
    w_.line("float products[$] = {0};", lane_keys());
    w_.loop("0", depth, std::to_string(kTileDepth), [&](const Code& first) {
      const auto fill = [&](int64_t lines, const Code& first_line, const Code& end, bool is_query) {
        w_.loop("item", std::to_string(lines * kTileDepth), std::to_string(group_size()), [&](const Code& at) {
          const Code across = w_.let_int(code("$ / $", at, kTileDepth)),
                     along = w_.let_int(code("$ % $", at, kTileDepth));
          const Code line = w_.let_int(code("$ + $", first_line, across)), k = w_.let_int(code("$ + $", first, along)),
                     x = w_.let("float", "0");
          w_.block(code("if ($ < $ && $ < $)", line, end, k, depth),
                   [&] { w_.line("$ = $;", x, is_query ? element(q_, line, k) : element(k_, k, line)); });
          is_query ? w_.line("q_tile[$][$] = $;", across, along, x) : w_.line("k_tile[$][$] = $;", along, across, x);
        });
      };
      fill(tile_queries_, "first_query", "queries", true);
      fill(kTileKeys, "start", "end_key", false);
      w_.line("barrier(CLK_LOCAL_MEM_FENCE);");
      w_.loop("0", std::to_string(kTileDepth), "1", [&](const Code& k) {
        for_own(lane_keys(), [&] {
          w_.line("products[own] = fma(q_tile[row][$], k_tile[$][own * $ + lane], products[own]);", k, k, lanes_);
        });
      });
      w_.line("barrier(CLK_LOCAL_MEM_FENCE);");
    });
  }

  /// The weights' place holds what is added to each score, until they are known.
  void write_scores() {
    for_own(lane_keys(), [&] {
      w_.line("const int at = own * $ + lane, key = start + at;", lanes_);
      w_.line("float score = -INFINITY, bias = -INFINITY;");
      w_.block("if (query < queries && key < end_key)", [&] {
        w_.line("score = products[own] * $;", w_.real(node_.float_attr("alpha", 1)));
        if (node_.attribute("softcap") != nullptr)
          w_.line("score = tanh(score) * $;", w_.real(node_.float_attr("softcap", 0)));
        w_.block("if (key >= own_first && key < own_end)",
                 [&] { w_.line("bias = $;", node_.has_input(kMask) ? element(mask_, "query", "key") : "0"); });
      });
      w_.line("scores[row][at] = score + bias; weights[row][at] = bias;");
    });
    w_.line("barrier(CLK_LOCAL_MEM_FENCE);");
  }

  /// A weight that is NaN spoils only `total`, so that the sums can still tell of the values.
  void write_weights() {
    w_.line(R"(const float earlier = most;
for (int at = 0; at < $; ++at) {
  most = fmax(most, scores[row][at]);
  sees_a_key = sees_a_key || weights[row][at] != -INFINITY;
}
barrier(CLK_LOCAL_MEM_FENCE);
const float base = most == -INFINITY ? 0 : most, shrink = earlier == most ? 1 : exp(earlier - base);
total *= shrink;)",
            kTileKeys);
    for_own(tile_width_ / lanes_, [&] { w_.line("sums[own] *= shrink;"); });
    for_own(lane_keys(), [&] {
      w_.line("weights[row][own * $ + lane] = exp(scores[row][own * $ + lane] - base);", lanes_, lanes_);
    });
    w_.line("barrier(CLK_LOCAL_MEM_FENCE);");
  }

  void multiply_values() {
    w_.line("float tile_total = 0;");
    w_.block(code("for (int key = start; key < min(start + $, end_key); ++key)", kTileKeys), [&] {
      w_.line("const float given = weights[row][key - start], weight = isnan(given) ? 0 : given;");
      w_.line("tile_total += given;");
      for_own(tile_width_ / lanes_, [&] {
        const Code column = w_.let_int(code("min(first_column + own * $, width - 1)", lanes_));
        w_.line("sums[own] = fma(weight, $, sums[own]);", element(v_, "key", column));
      });
    });
    w_.line("total += tile_total;");
    w_.line("barrier(CLK_LOCAL_MEM_FENCE);");
  }

  void give_results() {
    const Code is_blind = node_.int_attr("zeroes_blind_rows", 0) != 0 ? "!sees_a_key" : "keys == 0";
    const Code spoilt = node_.int_attr("zeroes_nan", 0) != 0 ? "sums[own] * 0" : "NAN";
    for_own(tile_width_ / lanes_, [&] {
      const Code column = w_.let_int(code("first_column + own * $", lanes_));
      w_.block(code("if (query < queries && $ < width)", column), [&] {
        w_.finish(node_, index(y_, "query", column),
                  code("$ ? 0 : total > 0 ? sums[own] / total : $", is_blind, spoilt));
      });
    });
  }

  Writer& w_;
  const NodeView& node_;
  Operand q_{}, k_{}, v_{}, mask_{}, y_{};
  Code sequence_;
  size_t rank_;
  int64_t queries_, keys_ = 0, width_, tile_queries_, lanes_, tile_width_;
};

}  // namespace

void add_attention(Operators& operators) {
  operators["twinrun::FusedAttention"] = {
      .offer = offer_attention, .core = [](Writer& w, const NodeView& node) { return Attention(w, node).write(); }};
}

}  // namespace twinrun::gpu
