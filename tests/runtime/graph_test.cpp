// Symbolic sizes, and the rewriter.
#include <gtest/gtest.h>

#include "api/model_access.h"
#include "runtime/graph/rewriter.h"
#include "support/text_models.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using pattern::any;
using pattern::op;
using Lines = std::vector<std::string>;

TEST(Dim, ComputesWithProductsOfSymbols) {
  const Dim n = Dim::symbol("n"), m = Dim::symbol("m");
  EXPECT_EQ(n * m * 6, m * 2 * (n * 3));
  EXPECT_EQ(n * m * 6 / (m * 3), n * 2);
  EXPECT_EQ(n + n * 2, n * 3);
  EXPECT_EQ(n + 0, n);
  EXPECT_EQ(n - n, 0);
  EXPECT_EQ(n * 0, 0);
  EXPECT_EQ(Dim(-7) / 2, -3);
  EXPECT_EQ(to_text(n * 4), "4*n");
}

TEST(Dim, ClaimsNothingThatItCannotKnow) {
  const Dim n = Dim::symbol("n"), m = Dim::symbol("m");
  EXPECT_NE(n, Dim::symbol("n"));
  EXPECT_NE(n + 1, n);
  EXPECT_NE(n + m, n * 2);
  EXPECT_NE(n * 3 / 2 * 2, n * 3);
  EXPECT_NE(n / m * m, n);
  EXPECT_FALSE(n.conflicts_with(3));
  EXPECT_TRUE(Dim(2).conflicts_with(3));
  EXPECT_FALSE(to_shape({2, n}));
}

TEST(Dim, RefusesOverflowAndDivisionByZero) {
  EXPECT_THROW(Dim(int64_t{1} << 62) * 2, ModelError);
  EXPECT_THROW(Dim(INT64_MAX) + 1, ModelError);
  EXPECT_THROW(Dim(INT64_MIN) / -1, ModelError);
  EXPECT_THROW(Dim::symbol() / 0, ModelError);
}

TEST(Dim, BroadcastsKnowingThatASymbolMayBeOne) {
  const Dim n = Dim::symbol("n"), m = Dim::symbol("m");
  EXPECT_EQ(broadcast(Dims{n, 1, m}, Dims{4, 5}), (Dims{n, 4, 5}));
  EXPECT_FALSE(broadcast(Dims{2}, Dims{3}));
  const Dim either = *broadcast(n, m);
  EXPECT_NE(either, n);
  EXPECT_NE(either, m);
  EXPECT_EQ(broadcast(either, n), either);
  EXPECT_TRUE(broadcasts_into({1, m}, {3, n, either}));
  EXPECT_FALSE(broadcasts_into({either}, {n}));
  EXPECT_FALSE(broadcasts_into({1, n}, {n}));
}

TEST(Dim, SurvivesAnExportersShapeChain) {
  const Model model = parse_model(R"((float[B, T, 12] x) => (y) <int64[1] zero = {0}, int64[3] rest = {-1, 3, 4}> {
    shape = Shape(x)  batch = Gather(shape, zero)  target = Concat<axis = 0>(batch, rest)  y = Reshape(x, target) })");
  EXPECT_EQ(to_text(graph_of(model).outputs()[0].wire->type), "float32[B, T, 3, 4]");
}

Rewrite add_of_neg() {
  return {"add-of-neg", {any("a") + op("Neg", {any("b")})}, [](Patch& p) { return p.add("Sub", {p["a"], p["b"]}); }};
}

Rewrite neg_of_sub() {
  return {"neg-of-sub", {op("Neg", {any("a") - any("b")})}, [](Patch& p) { return p.add("Sub", {p["b"], p["a"]}); }};
}

/// A graph after some passes, as text.
struct Rewritten {
  Rewritten(const std::string& text, const std::vector<RewritePass>& passes) {
    const Model model = parse_model(text);
    Graph graph = graph_of(model).clone();
    std::vector<AppliedRewrite> records;
    for (const RewritePass& pass : passes) apply_rewrites(graph, pass, records);
    for (const AppliedRewrite& r : records) applied.push_back(message("{} {} {}", r.number, r.name, r.nodes));
    for (const Node& node : graph.nodes()) {
      Lines inputs, sources;
      for (const Wire* input : node.inputs) inputs.push_back(input->name);
      for (const SourceNode& source : node.sources) sources.push_back(source.name);
      nodes.push_back(
          message("{} = {}{} for {} by {}", node.output()->name, node.op(), inputs, sources, node.rewrites));
    }
  }

  Lines applied, nodes;
};

TEST(Rewriter, NumbersApplicationsAcrossPassesAndKeepsEverySource) {
  const Rewritten result(R"((float[N] x, float[N] z) => (y, w) {
    a = Neg(x)  b = Add(z, a)  y = Neg(b)  kept = Abs(x)  c = Neg(z)  w = Add(c, kept) })",
                         {{add_of_neg()}, {neg_of_sub()}});
  EXPECT_EQ(result.applied, (Lines{"1 add-of-neg [b, a]", "2 add-of-neg [w, c]", "3 neg-of-sub [y, a, b]"}));
  EXPECT_EQ(result.nodes, (Lines{"y = Sub[x, z] for [a, b, y] by [1, 3]", "kept = Abs[x] for [kept] by []",
                                 "w = Sub[kept, z] for [c, w] by [2]"}));
}

TEST(Rewriter, LeavesAMatchWhoseInnerValueIsNeededElsewhere) {
  for (const char* text : {"(float[N] x) => (y, a) { a = Neg(x)  y = Add(x, a) }",
                           "(float[N] x) => (y, z) { a = Neg(x)  y = Add(x, a)  z = Abs(a) }",
                           "(float[N] x) => (y) { a = Neg(x)  y = Add(a, a) }"}) {
    EXPECT_EQ(Rewritten(text, {{add_of_neg()}}).applied, Lines{}) << text;
  }
}

TEST(Rewriter, SpendsNoNumberOnADeclinedMatch) {
  Rewrite fussy = add_of_neg();
  fussy.apply = [](Patch&) { return decline("it never applies"); };
  const Rewritten result("(float[N] x) => (y) { a = Neg(x)  y = Add(x, a) }", {{fussy, add_of_neg()}});
  EXPECT_EQ(result.nodes, Lines{"y = Sub[x, x] for [a, y] by [1]"});
}

TEST(Rewriter, BindsOneNameToOneValue) {
  const Rewrite doubling{"double", {any("a") * pattern::scalar(2) + any("a")}, [](Patch& p) {
                           return p.add("Sum", {p["a"], p["a"], p["a"]});
                         }};
  const Rewritten result(R"((float[N] x, float[N] z) => (same, other, near) <float two = {2}, float almost = {2.0001}> {
    a = Mul(two, x)  same = Add(x, a)  b = Mul(x, two)  other = Add(b, z)  c = Mul(x, almost)  near = Add(c, x) })",
                         {{doubling}});
  EXPECT_EQ(result.applied, Lines{"1 double [same, a]"});
}

TEST(Rewriter, StopsARewriteThatUndoesItself) {
  const Rewrite swap{"swap", {any("a") + any("b")}, [](Patch& p) { return p.add("Add", {p["b"], p["a"]}); }};
  EXPECT_EQ(Rewritten("(float[N] x, float[N] z) => (y) { y = Add(x, z) }", {{swap}}).nodes.size(), 1U);
}

}  // namespace
}  // namespace twinrun
