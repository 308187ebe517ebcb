#include <gmock/gmock.h>
#include <twinrun/twinrun.h>

namespace twinrun {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Holds `size` floats on the way to their sum.
Model spread() {
  GraphBuilder graph;
  const Expr all = graph.op("Expand", {graph.input("x", {1}), graph.input("size", {1}, DType::i64)});
  return graph.build({{"sum", graph.op("ReduceSum", {all})}});
}

float sum_of(const Session& session, int64_t size) {
  const Inputs inputs{{"x", Tensor::of<float>({1}, {1})}, {"size", Tensor::of<int64_t>({1}, {size})}};
  return session.run(inputs)[0].tensor().values<float>()[0];
}

TEST(Limits, MemoryIsCountedWhileItIsHeldAndARefusalLeavesTheSessionUsable) {
  const Session session(spread(), {.limits = {.max_memory = 1'000'000}});
  for (int run = 0; run < 5; ++run) {
    EXPECT_EQ(sum_of(session, 200'000), 200'000);
    EXPECT_THAT([&] { sum_of(session, 300'000); }, ThrowsMessage<StoppedError>(HasSubstr("(Expand)")));
  }
}

TEST(Limits, AScopeBindsOnlyWhileItLives) {
  const Session session(spread(), {.limits = {.timeout = 600}});
  const Limits cancelled{.cancelled = [] { return true; }};
  {
    const LimitScope scope(cancelled);
    EXPECT_THROW(sum_of(session, 5), StoppedError);
    EXPECT_THROW(Model::load(TWINRUN_DIGITS), StoppedError);
  }
  EXPECT_EQ(sum_of(session, 5), 5);
}

TEST(Limits, ReleasedMemoryIsFreeForOtherWork) {
  GraphBuilder graph;
  const Session session(graph.build({{"y", -graph.input("x", {"n"})}}));
  const Inputs inputs{{"x", Tensor(DType::f32, {200'000})}};
  const Limits limits{.max_memory = 1'000'000};
  const LimitScope scope(limits);
  session.run(inputs);
  EXPECT_THROW(Tensor(DType::f32, {200'000}), StoppedError);
  session.release_memory();
  EXPECT_NO_THROW(Tensor(DType::f32, {200'000}));
  EXPECT_EQ(session.run(inputs)[0].tensor().size(), 200'000);
}

}  // namespace
}  // namespace twinrun
