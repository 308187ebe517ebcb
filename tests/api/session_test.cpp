// What include/twinrun promises.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <atomic>
#include <fstream>
#include <future>
#include <thread>

#include "support/text_models.h"
#include "support/values.h"
#include "twinrun/twinrun.h"

namespace twinrun {
namespace {

using testing::HasSubstr;

Tensor images(int64_t batch) {
  Tensor tensor(DType::f32, {batch, 1, 8, 8});
  int64_t count = batch;
  for (float& ink : tensor.values<float>()) ink = static_cast<float>(count++ * 7 % 17) / 16;
  return tensor;
}

TEST(Tensor, CopiesShareElementsAndClonesDoNot) {
  Tensor tensor(DType::f32, {2, 2});
  const Tensor copy = tensor, view = tensor.reshaped({4}), clone = tensor.clone();
  tensor.values<float>()[1] = 5;
  EXPECT_EQ(floats_of(copy), (Floats{0, 5, 0, 0}));
  EXPECT_EQ(floats_of(view), (Floats{0, 5, 0, 0}));
  EXPECT_EQ(floats_of(clone), (Floats{0, 0, 0, 0}));
}

TEST(Tensor, RefusesAWrongTypeSizeOrKind) {
  EXPECT_THROW(floats({1}).values<int32_t>(), UsageError);
  EXPECT_THROW(floats({1, 2}).reshaped({3}), UsageError);
  EXPECT_THROW(Tensor::of({3}, Floats{1, 2}), UsageError);
  EXPECT_THROW(Tensor(DType::f32, {-1}), Error);
  EXPECT_THROW(Tensor(DType::f32, {int64_t{1} << 40, int64_t{1} << 40}), Error);
  EXPECT_THROW(Value(floats({1})).items(), UsageError);
  EXPECT_THROW(Value::sequence({floats({1}), ints({1})}), UsageError);
}

TEST(Tensor, KeepsTheOwnerOfBorrowedMemoryAlive) {
  auto memory = std::make_shared<Floats>(2);
  Tensor tensor = Tensor::borrow(DType::f32, {2}, memory->data(), memory);
  const std::weak_ptr<Floats> watched = std::exchange(memory, nullptr);
  EXPECT_FALSE(watched.expired());
  tensor = {};
  EXPECT_TRUE(watched.expired());
}

TEST(Model, DescribesItsPorts) {
  const Model model = Model::load(TWINRUN_DIGITS);
  ASSERT_EQ(model.inputs().size(), 1U);
  const Port& image = model.inputs()[0];
  EXPECT_EQ(image.name, "image");
  EXPECT_EQ(image.dtype, DType::f32);
  EXPECT_EQ(image.shape->at(0).size, -1);
  EXPECT_EQ(image.shape->at(0).symbol, "batch");
  EXPECT_EQ(image.shape->at(3).size, 8);
  EXPECT_EQ(model.outputs().at(1).name, "probabilities");
}

TEST(Model, LoadsFromMemoryThatItThenNoLongerNeeds) {
  std::ifstream file(TWINRUN_DIGITS, std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  const Model model = Model::load_from_memory(std::as_bytes(std::span(bytes)));
  std::ranges::fill(bytes, '\0');
  const Inputs inputs{{"image", images(2)}};
  EXPECT_EQ(floats_of(Session(model).run(inputs)[1]), floats_of(Session(Model::load(TWINRUN_DIGITS)).run(inputs)[1]));
}

TEST(Model, TellsABadFileFromABadModel) {
  EXPECT_THAT(error_of<FileError>([] { Model::load("absent.onnx"); }), HasSubstr("absent.onnx"));
  EXPECT_THAT(error_of<FileError>([] { Model::load_from_memory({}); }), HasSubstr("empty"));
  EXPECT_EQ(error_of<ModelError>([] { parse_model("(float[2, 5] x) => (y) { [probs] y = Softmax<axis = 2>(x) }"); }),
            "cannot load the model: node 'probs' (Softmax): axis 2 is out of range for rank 2; use -2 to 1");
}

TEST(Backends, AreChosenByNameInAnyLetterCase) {
  const Model model = parse_model("(float[1] x) => (y) { y = Neg(x) }");
  for (const char* name : {"cpu", "CPU", "Interpreter", "cpu,interpreter"}) {
    EXPECT_EQ(floats_of(Session(model, {.backend = name}).run({{"x", floats({1})}})[0]), Floats{-1}) << name;
  }
  const std::string error = error_of<UsageError>([&] { const Session session(model, {.backend = "tpu"}); });
  EXPECT_THAT(error, HasSubstr("'tpu'"));
  for (const BackendInfo& backend : backends()) EXPECT_THAT(error, HasSubstr(backend.name));
  EXPECT_THROW(Session(model, {.backend = ""}), UsageError);
  EXPECT_THROW(Session(model, {.threads = -1}), UsageError);
}

class Running : public testing::TestWithParam<const char*> {
 protected:
  static Session compile(const std::string& graph, const LoadOptions& options = {}) {
    return Session(parse_model(graph, options), {.backend = GetParam()});
  }
};

INSTANTIATE_TEST_SUITE_P(On, Running, testing::Values("interpreter", "cpu"),
                         [](const auto& test) { return test.param; });

constexpr const char* kDifference = "(float[N] b, float[N] a) => (y) { y = Sub(a, b) }";

TEST_P(Running, TakesInputsByName) {
  EXPECT_EQ(floats_of(compile(kDifference).run({{"a", floats({5, 7})}, {"b", floats({1, 2})}})[0]), (Floats{4, 5}));
}

TEST_P(Running, NamesTheWrongInputAndWhatWasExpected) {
  const Session session = compile(kDifference);
  const auto refusal = [&](const Inputs& inputs) { return error_of<UsageError>([&] { session.run(inputs); }); };
  const Tensor one = floats({1});
  EXPECT_EQ(refusal({{"c", one}}), "the model has no input 'c'; it takes 'b', 'a'");
  EXPECT_EQ(refusal({{"b", one}}), "the input 'a' is missing; expected float32[N]");
  EXPECT_EQ(refusal({{"b", one}, {"a", ints({1})}}), "the input 'a' is int64[1]; expected float32[N]");
  EXPECT_EQ(refusal({{"b", one}, {"a", one.reshaped({1, 1})}}), "the input 'a' is float32[1, 1]; expected float32[N]");
  EXPECT_EQ(refusal({{"b", one}, {"a", Tensor::borrow(DType::f32, {1}, nullptr)}}), "the input 'a' has no memory");
}

TEST_P(Running, LetsAxesOfOneSymbolDiffer) {
  for (const bool is_requested : {false, true}) {
    const Session session = compile(kDifference, {.independent_dims = is_requested});
    EXPECT_EQ(floats_of(session.run({{"a", floats({5, 7})}, {"b", floats({1})}})[0]), (Floats{4, 6}));
    EXPECT_EQ(floats_of(session.run({{"a", floats({5})}, {"b", floats({1})}})[0]), (Floats{4}));
    EXPECT_THROW(session.run({{"a", floats({5, 7})}, {"b", floats({1, 2, 3})}}), ModelError);
  }
}

TEST_P(Running, NeverWritesToAnInput) {
  constexpr int64_t kCount = 4096;
  constexpr size_t kBytes = kCount * sizeof(float);
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const std::shared_ptr<void> owner(memory, [](void* mapped) { munmap(mapped, kBytes); });
  std::fill_n(static_cast<float*>(memory), kCount, -2.0F);
  ASSERT_EQ(mprotect(memory, kBytes, PROT_READ), 0);
  // Each of these could work in place, on a view of the input.
  const Session session = compile("(float[N] x) => (y) { a = Flatten(x) b = Neg(a) c = Relu(b) y = Mul(c, c) }");
  EXPECT_EQ(floats_of(session.run({{"x", Tensor::borrow(DType::f32, {kCount}, memory)}})[0]), Floats(kCount, 4));
}

TEST_P(Running, ReadsABorrowedInputAnewInEachRunAndThenLetsGoOfIt) {
  const Session session = compile("(float[2] x) => (y) { y = Neg(x) }");
  const auto memory = std::make_shared<Floats>(2);
  for (float value : {1.0F, 2.0F}) {
    std::ranges::fill(*memory, value);
    const auto outputs = session.run({{"x", Tensor::borrow(DType::f32, {2}, memory->data(), memory)}});
    EXPECT_EQ(floats_of(outputs[0]), Floats(2, -value));
    EXPECT_EQ(memory.use_count(), 1);
  }
}

TEST_P(Running, WritesIntoTheCallersBuffers) {
  const Session session = compile("(float[2] x) => (y, y, x, w, z) <float[2] w = {7, 8}> { y = Neg(x) z = Abs(y) }");
  Floats memory(8);
  std::vector<Value> outputs(5);
  for (size_t i = 0; i < 4; ++i) outputs[i] = Tensor::borrow(DType::f32, {2}, &memory[2 * i]);
  session.run(std::vector<Value>{floats({1, 2})}, outputs);
  EXPECT_EQ(memory, (Floats{-1, -2, -1, -2, 1, 2, 7, 8}));
  EXPECT_EQ(floats_of(outputs[4]), (Floats{1, 2}));
  session.run({{"x", floats({3, 4})}});
  EXPECT_EQ(memory, (Floats{-1, -2, -1, -2, 1, 2, 7, 8}));
}

TEST_P(Running, RefusesBuffersThatCannotTakeTheResult) {
  const Session session = compile("(float[2] x) => (y, z) { y = Neg(x) z = Abs(x) }");
  const Floats memory{1, 2, 3, 4, 5};
  const auto from = [&](size_t first) { return Tensor::borrow(DType::f32, {2}, &memory[first]); };
  const auto refusal = [&](std::vector<Value> outputs) {
    return error_of<UsageError>([&] { session.run(std::vector<Value>{from(0)}, outputs); });
  };
  EXPECT_THAT(refusal({Value()}), HasSubstr("has 2 outputs"));
  EXPECT_THAT(refusal({floats({0}), {}}), HasSubstr("'y' is float32[2], but the buffer given for it is float32[1]"));
  EXPECT_THAT(refusal({ints({0, 0}), {}}), HasSubstr("int64[2]"));
  EXPECT_THAT(refusal({Tensor::borrow(DType::f32, {2}, nullptr), {}}), HasSubstr("'y' has no memory"));
  EXPECT_THAT(refusal({from(2), from(3)}), HasSubstr("'z' overlaps the output 'y'"));
  EXPECT_EQ(memory, (Floats{1, 2, 3, 4, 5}));
}

TEST_P(Running, WritesOutputsOverTheirOwnInputs) {
  const Session swapping(parse_model("(float[2] a, float[2] b) => (y, z) { y = Neg(b) z = Identity(a) }"),
                         {.backend = GetParam()});
  const Tensor a = floats({1, 2}), b = floats({3, 4});
  const std::vector<Value> outputs = swapping.run({{"a", a}, {"b", b}}, {{"y", a}, {"z", b}});
  EXPECT_EQ(floats_of(a), (Floats{-3, -4}));
  EXPECT_EQ(floats_of(b), (Floats{1, 2}));
  EXPECT_EQ(outputs[0].tensor().data(), a.data());
  EXPECT_THAT(error_of<UsageError>([&] { swapping.run({{"a", a}, {"b", b}}, {{"w", a}}); }),
              HasSubstr("no output 'w'"));
}

TEST_P(Running, LeavesAnInputThatIsAlsoABufferIfTheRunFails) {
  const Session session = compile("(float[2] x) => (y, z) { y = Add(x, x)  z = Neg(x) }");
  const Tensor x = floats({1, 2});
  EXPECT_THROW(session.run({{"x", x}}, {{"y", x}, {"z", floats({0, 0, 0})}}), UsageError);
  EXPECT_EQ(floats_of(x), (Floats{1, 2}));
}

TEST_P(Running, WritesOverAnItemOfASequenceLast) {
  const Session session = compile(R"((seq(float[1]) s, float[1] x) => (y, z) <int64 first = {0}> {
    y = Neg(x)  item = SequenceAt(s, first)  z = Add(item, y) })");
  const Tensor item = floats({1});
  const std::vector<Value> outputs = session.run({{"s", Value::sequence({item})}, {"x", floats({5})}}, {{"y", item}});
  EXPECT_EQ(floats_of(outputs[1].tensor()), (Floats{-4}));
  EXPECT_EQ(floats_of(item), (Floats{-5}));
}

TEST_P(Running, ReturnsOutputsThatShareMemoryWithNothing) {
  const Session session = compile(R"((float[N] x) => (x, view, w, folded, y, y, same) <float[1] w = {7}> {
    view = Flatten(x)  folded = Neg(w)  y = Neg(x)  same = Identity(y) })");
  const Floats expected{1, 1, 7, -7, -1, -1, -1};
  const Tensor x = floats({1});
  std::vector<Value> kept;
  for (const Tensor& input : {x, Tensor::borrow(DType::f32, {1}, x.data()), x}) {
    std::vector<Value> outputs = session.run({{"x", input}});
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_EQ(std::exchange(outputs[i].tensor().values<float>()[0], 99), expected[i]) << "output " << i;
      kept.push_back(outputs[i]);
    }
  }
  session.run({{"x", floats({2})}});
  EXPECT_EQ(floats_of(x), Floats{1});
  for (const Value& output : kept) EXPECT_EQ(floats_of(output), Floats{99});
}

TEST_P(Running, ReturnsSequencesThatShareMemoryWithNothing) {
  const Value items = Value::sequence({floats({1})});
  const auto outputs = compile("(seq(float[1]) x) => (y, y) { y = Identity(x) }").run({{"x", items}});
  const auto address = [](const Value& sequence) { return sequence.items().at(0).tensor().data(); };
  EXPECT_EQ(floats_of(outputs[0].items().at(0)), Floats{1});
  EXPECT_NE(address(outputs[0]), address(items));
  EXPECT_NE(address(outputs[1]), address(items));
  EXPECT_NE(address(outputs[0]), address(outputs[1]));
}

TEST_P(Running, StaysUsableAfterAFailedRun) {
  const Session session = compile(R"((float[N] x, float[M] z, int64[1] i) => (y) {
    sum = Add(x, z)  picked = Gather(sum, i)  y = Neg(picked) })");
  const auto run = [&](const Floats& z, int64_t index) {
    return floats_of(session.run({{"x", floats({1, 2})}, {"z", floats(z)}, {"i", ints({index})}})[0]);
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(error_of<ModelError>([&] { run({1, 2, 3}, 0); }), HasSubstr("node 'sum' (Add)"));
    EXPECT_THAT(error_of<ModelError>([&] { run({10, 20}, 2); }), HasSubstr("node 'picked' (Gather)"));
    EXPECT_EQ(run({10, 20}, 1), Floats{-22});
  }
}

TEST_P(Running, ServesEightThreadsWithChangingShapes) {
  constexpr int kThreads = 8, kBatches = 5, kRuns = 20;
  const Model model = Model::load(TWINRUN_DIGITS);
  const Session alone(model, {.backend = GetParam(), .threads = 1});
  std::vector<Floats> expected(kBatches);
  for (int batch = 0; batch < kBatches; ++batch) expected[batch] = floats_of(alone.run({{"image", images(batch)}})[1]);

  const Session shared(model, {.backend = GetParam(), .threads = 1});
  std::vector<std::jthread> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads[thread] = std::jthread([&, thread] {
      for (int run = 0; run < kRuns; ++run) {
        const int batch = (thread + run) % kBatches;
        EXPECT_EQ(floats_of(shared.run({{"image", images(batch)}})[1]), expected[batch]) << "batch " << batch;
      }
    });
  }
}

// What this guards is a process's first release, under a sanitizer's allocator, so it comes before the next test.
TEST_P(Running, ThreadsMayReleaseMemoryAtTheSameInstant) {
  constexpr int kThreads = 2;
  std::atomic<int> ready = 0;
  const auto serve = [&] {
    const Session session = compile("(float[1] x) => (y) { y = Neg(x) }");
    for (++ready; ready < kThreads;) {
    }
    session.release_memory();
    EXPECT_EQ(floats_of(session.run({{"x", floats({2})}})[0]), Floats{-2});
  };
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) thread = std::jthread(serve);
}

TEST_P(Running, ThreadsMayFailAndReleaseMemoryWhileOthersRun) {
  const Session session = compile(R"((float[N] x, int64[1] i) => (y) {
    negated = Neg(x)  sum = ReduceSum(negated)  picked = Gather(x, i)  y = Add(sum, picked) })");
  const auto serve = [&] {
    // More shapes than the session keeps schedules for.
    for (int count = 1; count < 100; ++count) {
      const auto run = [&](int index) { return session.run({{"x", floats(Floats(count, 1))}, {"i", ints({index})}}); };
      EXPECT_EQ(floats_of(run(0)[0]), Floats{static_cast<float>(1 - count)});
      if (count % 7 != 0) continue;
      EXPECT_THROW(run(count), ModelError);
      if (count > 70) session.release_memory();
    }
  };
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) thread = std::jthread(serve);
}

TEST_P(Running, ThreadsMayCompileOneModelAtOnce) {
  const Model model = Model::load(TWINRUN_DIGITS);
  const auto probabilities = [&] {
    return floats_of(Session(model, {.backend = GetParam(), .threads = 1}).run({{"image", images(2)}})[1]);
  };
  std::vector<std::future<Floats>> results(4);
  for (auto& result : results) result = std::async(std::launch::async, probabilities);
  for (auto& result : results) EXPECT_EQ(result.get(), probabilities());
}

TEST_P(Running, StaysRightWithMoreShapesThanItsCachesHold) {
  const Session session = compile("(float[N] x) => (y) { a = Neg(x) y = ReduceSum(a) }");
  for (int run = 0; run < 300; ++run) {
    const int count = run % 150;
    ASSERT_EQ(floats_of(session.run({{"x", floats(Floats(count, 1))}})[0]), Floats{static_cast<float>(-count)});
  }
}

}  // namespace
}  // namespace twinrun
