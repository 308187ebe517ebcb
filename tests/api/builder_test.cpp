#include <gmock/gmock.h>

#include <cmath>

#include "twinrun/twinrun.h"

namespace twinrun {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

template <class T = float>
std::vector<T> elements(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

/// The error that `work` throws must start with the line on which this is called.
template <class Thrown, class Work>
void expect_refused_here(const std::string& reason, const Work& work,
                         std::source_location here = std::source_location::current()) {
  const std::string place = here.file_name() + (":" + std::to_string(here.line()) + ": ");
  EXPECT_THAT(work, ThrowsMessage<Thrown>(AllOf(StartsWith(place), HasSubstr(reason))));
}

TEST(Builder, DenseLayerOnBothBackendsAndAnyBatch) {
  GraphBuilder g;
  const Tensor w = Tensor::of<float>({2, 2}, {1, 2, 3, -4}), b = Tensor::of<float>({2}, {1, 0});
  const Model model = g.build({{"y", relu(matmul(g.input("x", {"batch", 2}), w) + b)}});
  EXPECT_EQ(model.outputs()[0].shape->front().symbol, "batch");
  for (const char* backend : {"cpu", "interpreter"}) {
    const Session session(model, {.backend = backend});
    const auto run = [&](const Tensor& x) { return elements(session.run({{"x", x}})[0].tensor()); };
    EXPECT_THAT(run(Tensor::of<float>({1, 2}, {1, 1})), ElementsAre(5, 0));
    EXPECT_THAT(run(Tensor::of<float>({2, 2}, {1, 0, 0, -1})), ElementsAre(2, 2, 0, 4));
  }
}

TEST(Builder, NamedFunctions) {
  GraphBuilder g;
  const Expr x = g.constant(Tensor::of<float>({2, 2}, {0, 1, 4, 9}));
  EXPECT_THAT(elements(evaluate(-sqrt(transpose(x)))), ElementsAre(0, -2, -1, -3));
  EXPECT_THAT(elements(evaluate(concat({x, 1 - x}, 1))), ElementsAre(0, 1, 1, 0, 4, 9, -3, -8));
  EXPECT_EQ(evaluate(reshape(x, {-1, 1})).shape(), Shape({4, 1}));
  const auto second = [](const Expr& y) { return elements(evaluate(y))[1]; };
  EXPECT_THAT(second(exp(x)), FloatNear(std::exp(1.0F), 1e-6));
  EXPECT_THAT(second(tanh(x)), FloatNear(std::tanh(1.0F), 1e-6));
  EXPECT_THAT(second(sigmoid(x)), FloatNear(1 / (1 + std::exp(-1.0F)), 1e-6));
  EXPECT_THAT(second(softmax(x, 0)), FloatNear(1 / (1 + std::exp(8.0F)), 1e-6));
}

TEST(Builder, NumbersTakeTheTypeThatTheOperatorCallsFor) {
  GraphBuilder g;
  const Expr doubles = g.constant(Tensor::of<double>({2}, {1, 2})), ints = g.constant(Tensor::of<int64_t>({1}, {1}));
  EXPECT_THAT(elements<double>(evaluate(0.1 * doubles + 0)), ElementsAre(0.1, 0.2));
  EXPECT_THAT(elements<int64_t>(evaluate(ints + (int64_t{1} << 60) + 2.0)), ElementsAre((int64_t{1} << 60) + 3));
  EXPECT_THAT(elements<double>(evaluate(g.op("Gather", {doubles, 1}))), ElementsAre(2));
  EXPECT_THAT(elements(evaluate(g.op("Where", {g.op("Less", {doubles, 2}), 0, 0.5}))), ElementsAre(0, 0.5));
  EXPECT_THAT(elements<int64_t>(evaluate(g.op("Range", {0, 6, 2}))), ElementsAre(0, 2, 4));
  expect_refused_here<UsageError>("0.5 does not fit in int64", [&] { return ints * 0.5; });
  expect_refused_here<UsageError>("300 does not fit in uint8", [&] { return g.input("u", {1}, DType::u8) + 300; });
}

TEST(Builder, AttributesOptionalInputsAndSeveralOutputs) {
  GraphBuilder g;
  const Expr x = g.constant(Tensor::of<float>({1, 1, 4}, {-1, 3, 2, 5}));
  EXPECT_THAT(elements(evaluate(g.op("LeakyRelu", {x}, {{"alpha", 2}}))), ElementsAre(-2, 3, 2, 5));
  EXPECT_THAT(elements(evaluate(g.op("MaxPool", {x}, {{"kernel_shape", 2}, {"strides", {2}}}))), ElementsAre(3, 5));
  EXPECT_THAT(elements(evaluate(g.op("Clip", {x, std::nullopt, 2}))), ElementsAre(-1, 2, 2, 2));
  EXPECT_THAT(elements(evaluate(g.op("Constant", {}, {{"value_floats", {0.5, 1.5}}}))), ElementsAre(0.5, 1.5));
  EXPECT_EQ(g.op("Constant", {}, {{"value_strings", {"a", "b"}}}).dtype(), DType::string);
  EXPECT_EQ(g.op("Cast", {x}, {{"to", DType::i8}}).dtype(), DType::i8);
  EXPECT_EQ(g.op("Pad", {x, Shape{0, 0, 1, 0, 0, 0}}, {{"mode", "edge"}}).shape()->back().size, 5);
  const std::vector<Expr> halves = g.op_outputs("Split", 2, {x}, {{"axis", 2}, {"num_outputs", 2}});
  EXPECT_THAT(elements(evaluate(halves[1] - halves[0])), ElementsAre(3, 2));
  EXPECT_THAT(elements(evaluate(g.op("TopK", {x, Shape{1}}))), ElementsAre(5));
}

TEST(Builder, ErrorsNameTheirLineAndLeaveTheGraphUsable) {
  GraphBuilder g, other;
  const Expr a = g.input("a", Shape{2, 3}), b = g.input("b", {4}), alien = other.input("alien", {4});
  expect_refused_here<ModelError>("(MatMul)", [&] { return matmul(a, b); });
  expect_refused_here<ModelError>("[2, 3]", [&] { return a + b; });
  expect_refused_here<ModelError>("'slope'", [&] { return g.op("Relu", {a}, {{"slope", 1}}); });
  expect_refused_here<UsageError>("did you mean MatMul?", [&] { return g.op("matmul", {a, a}); });
  expect_refused_here<UsageError>("another graph", [&] { return b * alien; });
  expect_refused_here<UsageError>("no operand", [&] { return relu(Tensor(DType::f32, {1})); });
  expect_refused_here<UsageError>("already", [&] { return g.input("a", {1}); });
  expect_refused_here<UsageError>("cannot be -1", [&] { return g.input("c", {-1}); });
  expect_refused_here<UsageError>("is taken", [&] { return g.build({{"a", b}}); });
  expect_refused_here<UsageError>("needs an output", [&] { return g.build({}); });
  const Inputs zeros{{"a", Tensor(DType::f32, {2, 3})}, {"b", Tensor(DType::f32, {4})}};
  EXPECT_THAT(elements(evaluate(b + 1, zeros)), ElementsAre(1, 1, 1, 1));
}

TEST(Builder, AnErrorInARunNamesTheLineToo) {
  GraphBuilder g;
  const Expr a = g.input("a", {"n"}), b = g.input("b", {"m"});
  const auto [sum, line] = std::pair(a + b, __LINE__);
  const Inputs unequal{{"a", Tensor(DType::f32, {2})}, {"b", Tensor(DType::f32, {3})}};
  EXPECT_THAT([&] { return evaluate(sum, unequal); },
              ThrowsMessage<ModelError>(HasSubstr("builder_test.cpp:" + std::to_string(line))));
}

TEST(Builder, AModelIsASnapshot) {
  Tensor weights = Tensor::of<float>({1}, {2});
  GraphBuilder g;
  const Expr x = g.input("x", {1}), w = g.constant(weights);
  const Model model = g.build({{"product", x * w}, {"same", x}, {"weights", w}});
  weights.values<float>()[0] = 0;
  g.input("later", {1});
  const std::vector<Value> outputs = Session(model).run({{"x", Tensor::of<float>({1}, {3})}});
  EXPECT_THAT(elements(outputs[0].tensor()), ElementsAre(6));
  EXPECT_THAT(elements(outputs[1].tensor()), ElementsAre(3));
  EXPECT_THAT(elements(outputs[2].tensor()), ElementsAre(2));
}

TEST(Builder, AnOperatorThatTheStandardDefinesAsAFunction) {
  GraphBuilder g;
  const Expr x = g.input("x", {1, 1, 3});
  const Expr y = g.op("CausalConvWithState", {x, Tensor::of<float>({1, 1, 2}, {10, 1})}, {{"activation", "none"}});
  EXPECT_THAT(elements(evaluate(y, {{"x", Tensor::of<float>({1, 1, 3}, {1, 2, 3})}})), ElementsAre(1, 12, 23));
}

TEST(OpBenchmark, TimesAndChecksEveryAlgorithm) {
  std::map<std::string, int> calls;
  const auto count = [&](std::string_view algorithm) { ++calls[std::string(algorithm)]; };
  const auto results = OpBenchmark("MatMul").constant(1).runs(3).before_run(count).run({{8, 64}, {64, 48}});
  EXPECT_EQ(calls, (std::map<std::string, int>{{"matmul.highway", 3},
                                               {"matmul.onednn", 3},
                                               {"matmul.openblas", 3},
                                               {"matmul.packed", 3},
                                               {"matmul.paired", 3}}));
  ASSERT_EQ(results.size(), 5);
  EXPECT_TRUE(results[0].is_default && !results[1].is_default);
  for (const OpResult& result : results) {
    EXPECT_TRUE(result.ok) << result.mismatch;
    EXPECT_GT(result.max_abs_error, 0);
    EXPECT_DOUBLE_EQ(result.gflops * result.latency_ms.median * 1e6, 2 * 8 * 64 * 48);
  }
}

TEST(OpBenchmark, TheConstraintSeesTheGeneratedInputsAndMendsThem) {
  OpBenchmark gather("Gather");
  gather.runs(1).dtype(DType::f64).generator(0, [](std::mt19937_64&) { return 7; }).range(1, 50, 50);
  EXPECT_THROW(gather.run({{2}, {1}}), ModelError);
  gather.constraint([](std::span<Tensor> inputs) {
    EXPECT_THAT(elements<double>(inputs[0]), ElementsAre(7, 7));
    EXPECT_THAT(elements<int64_t>(inputs[1]), ElementsAre(50));
    inputs[1].values<int64_t>()[0] = 1;
  });
  EXPECT_TRUE(gather.run({{2}, {1}}).at(0).ok);
}

TEST(OpBenchmark, AForcedAlgorithmServesOrIsRefused) {
  OpBenchmark forced = OpBenchmark("MatMul").runs(1).algorithm("matmul.onednn");
  const std::vector<OpResult> results = forced.run({{4, 4}, {4, 4}});
  ASSERT_EQ(results.size(), 1);
  EXPECT_EQ(results[0].algorithm, "matmul.onednn");
  const auto in_doubles = [&] { return forced.dtype(DType::f64).run({{4, 4}, {4, 4}}); };
  EXPECT_THAT(in_doubles, ThrowsMessage<UsageError>(HasSubstr("takes no float64")));
}

}  // namespace
}  // namespace twinrun
