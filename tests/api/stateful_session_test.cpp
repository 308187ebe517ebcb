#include <gmock/gmock.h>

#include "support/text_models.h"
#include "support/values.h"

namespace twinrun {
namespace {

using testing::HasSubstr;

/// A cache of two rows that grows along its last axis, and the sum of each row.
Model cache_model() {
  return parse_model(R"((float[B, P] past, float[B, N] x, int64[1] pick) => (float[B, T] present, sums, picked) {
    present = Concat<axis = 1>(past, x)
    axes = Constant<value_ints = [1]>()
    sums = ReduceSum<keepdims = 0>(present, axes)
    picked = Gather<axis = 1>(present, pick) })");
}

Floats step(StatefulSession& session, float top, float bottom, int64_t pick = 0) {
  return floats_of(session.run({{"x", Tensor::of({2, 1}, Floats{top, bottom})}, {"pick", ints({pick})}})[0]);
}

class Stateful : public testing::TestWithParam<std::string> {
 protected:
  StatefulSession session{cache_model(), {{"present", "past"}}, {.backend = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(Backends, Stateful, testing::Values("cpu", "interpreter"));

TEST_P(Stateful, CarriesAGrowingOutputFromRunToRun) {
  ASSERT_EQ(session.inputs().size(), 2);
  ASSERT_EQ(session.outputs().size(), 2);
  for (int count = 1; count <= 300; ++count) {
    const auto n = static_cast<float>(count);
    ASSERT_EQ(step(session, n, -1), (Floats{n * (n + 1) / 2, -n}));
  }
  const Tensor state = session.state("past");
  ASSERT_EQ(state.shape(), (Shape{2, 300}));
  EXPECT_EQ(floats_of(state)[299], 300);
  EXPECT_EQ(floats_of(state)[300], -1);
}

TEST(RunGrowing, TakesAndGivesACacheWithItsLengthInFront) {
  const Session session(
      parse_model("(float[1, 2, T] past, float[1, 2, 1] x) => (y) { y = Concat<axis = 2>(past, x) }"));
  ASSERT_EQ(session.caches().size(), 1);
  EXPECT_EQ(session.caches()[0].axis, 2);
  const auto after = [&](const Tensor& past, float x) {
    return session.run_growing({{"past", past}, {"x", Tensor::of({1, 2, 1}, Floats{x, -x})}})[0].tensor();
  };
  const Tensor two = after(Tensor::of({1, 1, 2}, Floats{1, -1}), 2), three = after(two, 3), other = after(two, 4);
  EXPECT_EQ(three.shape(), (Shape{3, 1, 2}));
  EXPECT_EQ(three.data(), two.data());
  EXPECT_EQ(floats_of(three), (Floats{1, -1, 2, -2, 3, -3}));
  EXPECT_EQ(floats_of(other), (Floats{1, -1, 2, -2, 4, -4}));
}

TEST_P(Stateful, ACopyGoesItsOwnWay) {
  step(session, 1, 2);
  step(session, 1, 2);
  StatefulSession fork = session;
  EXPECT_EQ(step(session, 10, 20), (Floats{12, 24}));
  EXPECT_EQ(step(fork, 100, 200), (Floats{102, 204}));
  EXPECT_EQ(step(session, 0, 0), (Floats{12, 24}));
}

TEST_P(Stateful, AFailedRunKeepsTheState) {
  step(session, 1, 2);
  EXPECT_THROW(step(session, 50, 50, 9), Error);
  EXPECT_EQ(step(session, 3, 4), (Floats{4, 6}));
}

TEST_P(Stateful, TheStateCanBeSetAndReset) {
  EXPECT_THAT(error_of<UsageError>([&] { session.state("past"); }), HasSubstr("before the first run"));
  EXPECT_THAT(error_of<UsageError>([&] { session.state("x"); }), HasSubstr("no output is bound to 'x'"));
  Tensor given = Tensor::of({2, 2}, Floats{1, 2, 30, 40});
  session.set_state("past", given);
  given.values<float>()[0] = 1000;
  EXPECT_EQ(step(session, 0, 0), (Floats{3, 70}));
  session.reset();
  EXPECT_EQ(step(session, 5, 6), (Floats{5, 6}));
}

/// One head attends to a cache of keys and values, which grow along their third axis.
Model attention_model() {
  return parse_model(R"((float[2, 3, P, 8] past_k, float[2, 3, P, 8] past_v, float[2, 3, N, 8] x) => (k, v, y) {
    k = Concat<axis = 2>(past_k, x)
    minus = Neg(x)
    v = Concat<axis = -2>(past_v, minus)
    turned = Transpose<perm = [0, 1, 3, 2]>(k)
    scores = MatMul(x, turned)
    weights = Softmax(scores)
    y = MatMul(weights, v) })");
}

TEST(StatefulSession, AttentionReadsTheCacheWhereItLiesAndEachRunCanBeVerified) {
  const Model model = attention_model();
  StatefulSession session(model, {{"k", "past_k"}, {"v", "past_v"}});
  for (const int64_t tokens : {9, 1, 1, 12, 1}) {
    const Inputs generated =
        generate_inputs(model, {}, {.dims = {{"N", tokens}, {"P", 1}}, .seed = static_cast<uint64_t>(tokens)});
    const VerifiedRun run = verify_run(model, session, {{"x", generated.at("x")}});
    ASSERT_TRUE(run.verification.ok()) << text_report(run.verification, {});
    EXPECT_EQ(run.outputs.at(0).tensor().shape(), (Shape{2, 3, tokens, 8}));
    std::vector<std::string> kernels;
    kernels.reserve(run.verification.steps.size());
    for (const StepReport& step : run.verification.steps) kernels.push_back(step.kernel);
    EXPECT_THAT(kernels,
                testing::UnorderedElementsAre("copy.append", "copy.append", "elementwise.highway", "attention.tiled"));
  }
  EXPECT_EQ(session.state("past_v").shape(), (Shape{2, 3, 24, 8}));
}

TEST(StatefulSession, AnInputThatIsHandedOnAsItIsKeepsGrowing) {
  const Model model = parse_model(
      "(float[2, P] a, float[2, Q] b, float[2, 1] x) => (grown, same) { grown = Concat<axis = 1>(a, x) same = "
      "Identity(a) }");
  StatefulSession session(model, {{"grown", "a"}, {"same", "b"}});
  for (const float x : {1.0F, 2.0F, 3.0F}) session.run({{"x", Tensor::of({2, 1}, Floats{x, -x})}});
  EXPECT_EQ(floats_of(session.state("a")), (Floats{1, 2, 3, -1, -2, -3}));
  EXPECT_EQ(floats_of(session.state("b")), (Floats{1, 2, -1, -2}));
}

TEST(StatefulSession, AStateOfFixedSizeStartsAsZerosAndIsNotTheCallersMemory) {
  const Model model =
      parse_model("(float[2] h, float[2] x) => (float[2] last, y) { last = Identity(x) y = Sub(x, h) }");
  StatefulSession session(model, {{"last", "h"}});
  Tensor x = floats({1, 2});
  EXPECT_EQ(floats_of(session.run({{"x", x}})[0]), (Floats{1, 2}));
  x.values<float>()[0] = 10;
  EXPECT_EQ(floats_of(session.run({{"x", x}})[0]), (Floats{9, 0}));
}

TEST(StatefulSession, RefusesBindingsThatDoNotFit) {
  const auto refusal = [](const Bindings& bindings) {
    return error_of<UsageError>([&] { StatefulSession(cache_model(), bindings); });
  };
  EXPECT_THAT(refusal({{"future", "past"}}), HasSubstr("no output 'future'"));
  EXPECT_THAT(refusal({{"present", "pick"}}), HasSubstr("cannot bind 'present'"));
  EXPECT_THAT(refusal({{"present", "past"}, {"picked", "past"}}), HasSubstr("two outputs are bound to 'past'"));
}

}  // namespace
}  // namespace twinrun
