#include <future>
#include <thread>

#include "client.h"

namespace {

using Runs = Client;

TEST_F(Runs, OutputsComeInTheOrderAskedForAndOutliveTheSession) {
  std::vector<Ort::Value> outputs;
  {
    Ort::Session session = open(kAffine);
    outputs = run(session, {"x", "b"}, affine_inputs(), {"z", "y"});
    run(session, {"b", "x"}, list(tensor({2}, Floats{0, 0}), tensor({2, 2}, Floats{0, 0, 0, 0})), {"y"});
  }
  EXPECT_EQ(elements(outputs[0]), (Floats{2, 6, 6, 12}));
  EXPECT_EQ(elements(outputs[1]), (Floats{12, 26, 16, 32}));
}

TEST_F(Runs, AnOutputGoesIntoTheCallersMemory) {
  Ort::Session session = open(kAffine);
  Floats memory(4);
  const auto run_into = [&](const Sizes& shape) {
    std::vector<Ort::Value> outputs =
        list(Ort::Value::CreateTensor(host, memory.data(), 4, shape.data(), 2), Ort::Value());
    session.Run(Ort::RunOptions(nullptr), pointers_to({"x", "b"}).data(), affine_inputs().data(), 2,
                pointers_to({"y", "z"}).data(), outputs.data(), 2);
    return elements(outputs[1]);
  };
  EXPECT_EQ(run_into({2, 2}), (Floats{2, 6, 6, 12}));
  EXPECT_EQ(memory, (Floats{12, 26, 16, 32}));
  EXPECT_NE(code_of([&] { run_into({1, 2}); }), ORT_OK);
}

TEST_F(Runs, WrongArgumentsHaveTheirCode) {
  Ort::Session session = open(kAffine);
  const auto code_with = [&](Ort::Value x) {
    return code_of([&] { run(session, {"x", "b"}, list(std::move(x), tensor({2}, Floats{0, 0})), {"y"}); });
  };
  EXPECT_EQ(code_with(tensor({1, 2}, Sizes{1, 2})), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_with(tensor({2}, Floats{1, 2})), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_with(tensor({1, 3}, Floats{1, 2, 3})), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_with(Ort::Value()), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_with(tensor({0, 2}, Floats{})), ORT_OK);
  EXPECT_EQ(code_of([&] { run(session, {"x", "absent"}, affine_inputs(), {"y"}); }), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_of([&] { run(session, {"x", ""}, affine_inputs(), {"y"}); }), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_of([&] { run(session, {"x", "b"}, affine_inputs(), {"absent"}); }), ORT_INVALID_ARGUMENT);
  EXPECT_EQ(code_of([&] { run(session, {"x", "b"}, affine_inputs(), {}); }), ORT_INVALID_ARGUMENT);
  EXPECT_NE(code_of([&] { run(session, {"x"}, list(tensor({1, 2}, Floats{1, 2})), {"y"}); }), ORT_OK);
}

TEST_F(Runs, AScalarMayComeAsAVector) {
  Ort::Session session = open("(float[2] x, float s) => (float[2] y) { y = Mul(x, s) }");
  EXPECT_EQ(elements(run(session, {"x", "s"}, list(tensor({2}, Floats{1, 2}), tensor({1}, Floats{3})), {"y"})[0]),
            (Floats{3, 6}));
}

TEST_F(Runs, SuchAVectorTakesTheResultToo) {
  Ort::Session session = open("(float s) => (float y) { y = Neg(s) }");
  const Ort::Value given = tensor({1}, Floats{3});
  Ort::Value result = tensor({1}, Floats{0});
  session.Run(run_options, pointers_to({"s"}).data(), &given, 1, pointers_to({"y"}).data(), &result, 1);
  EXPECT_EQ(elements(result), Floats{-3});
}

TEST_F(Runs, AnInputThatNothingReadsMayBeLeftOut) {
  Ort::Session session = open("(float[N] x, int64[M, 3] unread) => (float[N] y) { y = Neg(x) }");
  EXPECT_EQ(elements(run(session, {"x"}, list(tensor({1}, Floats{3})), {"y"})[0]), Floats{-3});
}

TEST_F(Runs, ASessionGoesOnAfterANodeFails) {
  Ort::Session session = open("(float[N] x, int64[1] s) => (float[M] y) { y = Reshape(x, s) }");
  const auto reshape = [&](int64_t size) {
    return elements(run(session, {"x", "s"}, list(tensor({2}, Floats{1, 2}), tensor({1}, Sizes{size})), {"y"})[0]);
  };
  EXPECT_THAT(code_of([&] { reshape(3); }), testing::AnyOf(ORT_FAIL, ORT_RUNTIME_EXCEPTION));
  EXPECT_EQ(reshape(2), (Floats{1, 2}));
}

TEST_F(Runs, AnotherThreadEndsARun) {
  Ort::Session session = open(R"((float[1] x, bool go) => (float[1] y) {
      y = Loop("", go, x) <body = step (int64 i, bool c, float[1] v) => (bool d, float[1] w) { d = Identity(c) w = Neg(v) }> })");
  const auto loop = [&](bool go) {
    return code_of(
        [&] { run(session, {"x", "go"}, list(tensor({1}, Floats{1}), tensor({}, std::vector{go})), {"y"}); });
  };
  std::future<OrtErrorCode> endless = std::async(std::launch::async, loop, true);
  run_options.SetTerminate();
  EXPECT_EQ(endless.get(), ORT_FAIL);
  run_options.UnsetTerminate();
  EXPECT_EQ(loop(false), ORT_OK);
}

TEST_F(Runs, ThreadsShareASession) {
  Ort::Session session = open(kAffine);
  std::vector<std::jthread> threads;
  for (const float x : {1.F, 2.F, 3.F, 4.F}) {
    threads.emplace_back([&, x] {
      for (int turn = 0; turn < 50; ++turn) {
        const auto outputs =
            run(session, {"x", "b"}, list(tensor({1, 2}, Floats{x, x}), tensor({2}, Floats{0, 1})), {"y"});
        EXPECT_EQ(elements(outputs[0]), (Floats{2 * x, 3 * x + 1}));
      }
    });
  }
}

TEST_F(Runs, ACallbackGetsTheOutputsOrTheStatus) {
  options.SetIntraOpNumThreads(2);
  Ort::Session session = open(kAffine);
  const std::vector<Ort::Value> inputs = affine_inputs();
  const auto later = [&](const char* wanted, Ort::Value& output) {
    const std::vector<const char*> names{"x", "b"};
    std::promise<OrtErrorCode> promise;
    session.RunAsync(
        run_options, names.data(), inputs.data(), 2, &wanted, &output, 1,
        [](void* waiting, OrtValue**, size_t count, OrtStatus* given) {
          const Ort::Status status(given);
          EXPECT_EQ(count, status.IsOK() ? 1 : 0);
          static_cast<std::promise<OrtErrorCode>*>(waiting)->set_value(status.IsOK() ? ORT_OK : status.GetErrorCode());
        },
        &promise);
    return promise.get_future().get();
  };
  Ort::Value output;
  EXPECT_EQ(later("absent", output), ORT_INVALID_ARGUMENT);
  ASSERT_EQ(later("y", output), ORT_OK);
  EXPECT_EQ(elements(output), (Floats{12, 26, 16, 32}));
}

TEST_F(Runs, ABindingKeepsItsValuesAlive) {
  Ort::Session session = open(kAffine);
  Ort::IoBinding binding(session);
  EXPECT_TRUE(binding.GetOutputNames().empty() && binding.GetOutputValues().empty());
  const Ort::Value z = tensor({1, 2}, Floats{0, 0});
  Ort::Value x = tensor({1, 2}, Floats{1, 1});
  binding.BindInput("x", x);
  binding.BindInput("b", tensor({2}, Floats{0, 0}));
  binding.BindInput("b", tensor({2}, Floats{10, 20}));
  binding.BindOutput("z", z);
  binding.BindOutput("y", host);
  x.At<float>({0, 1}) = 2;
  session.Run(run_options, binding);
  binding.SynchronizeOutputs();
  EXPECT_EQ(binding.GetOutputNames(), (Strings{"z", "y"}));
  EXPECT_EQ(elements(z), (Floats{2, 6}));
  const std::vector<Ort::Value> outputs = binding.GetOutputValues();
  EXPECT_EQ(outputs[0].GetTensorRawData(), z.GetTensorRawData());
  EXPECT_EQ(code_of([&] { binding.BindInput("absent", x); }), ORT_FAIL);
  binding.ClearBoundOutputs();
  EXPECT_EQ(elements(outputs[1]), (Floats{12, 26}));
  EXPECT_NE(code_of([&] { session.Run(run_options, binding); }), ORT_OK);
}

}  // namespace
