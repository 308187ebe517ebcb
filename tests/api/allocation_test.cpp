// What a run on the CPU backend allocates, seen through a replaced operator new.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>

#include "support/text_models.h"
#include "twinrun/twinrun.h"

namespace {
std::atomic<size_t> allocation_count, allocated_bytes;
}  // namespace

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocation_count;
  allocated_bytes += bytes;
  return std::malloc(bytes);
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void* operator new[](size_t bytes) { return operator new(bytes); }
void* operator new[](size_t bytes, const std::nothrow_t& tag) noexcept { return operator new(bytes, tag); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace twinrun {
namespace {

template <class Action>
size_t growth_of(const std::atomic<size_t>& counter, const Action& action) {
  const size_t before = counter;
  action();
  return counter - before;
}

TEST(Allocation, ASteadyRunAllocatesOnlyItsOutputs) {
  const Session session(parse_model(R"((float[N, 64] x) => (y) <int64[1] last = {-1}> {
    a = Relu(x)  b = Mul(a, x)  c = Softmax(b)  d = Transpose(c)  e = Flatten<axis = 0>(d)  y = ReduceSum(e, last) })"),
                        {.fallback = false});
  const std::vector<Value> inputs{Tensor(DType::f32, {32, 64})};
  std::vector<Value> outputs(1);
  session.run(inputs, outputs);
  EXPECT_EQ(growth_of(allocation_count, [&] { session.run(inputs, outputs); }), 0U);
  outputs[0] = {};
  // The output's shape and its elements.
  EXPECT_EQ(growth_of(allocation_count, [&] { session.run(inputs, outputs); }), 2U);
}

// oneDNN makes a few small allocations of its own in each call.
TEST(Allocation, ASteadyRunOnOneDnnAllocatesNoTensor) {
  const Session session(parse_model(R"((float[N, 8, 8, 8] x) => (y)
    <int64[4] filters = {16, 8, 3, 3}, int64[2] matrix = {144, 128}> {
    w = ConstantOfShape(filters)  a = Conv(x, w)  b = Relu(a)  c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Flatten(c)  v = ConstantOfShape(matrix)  y = MatMul(d, v) })"),
                        {.threads = 1, .fallback = false});
  const std::vector<Value> inputs{Tensor(DType::f32, {256, 8, 8, 8})};
  std::vector<Value> outputs(1);
  session.run(inputs, outputs);
  const size_t smallest_tensor = outputs[0].tensor().byte_size();
  EXPECT_LT(growth_of(allocated_bytes, [&] { session.run(inputs, outputs); }), smallest_tensor / 8);
}

TEST(Allocation, TheCallersMemoryIsNotCopiedEvenInTheFirstRun) {
  const Session session(parse_model("(float[N] x) => (y) { a = Flatten(x) b = Relu(a) y = Flatten<axis = 0>(b) }"));
  constexpr int64_t kCount = 1 << 20;
  std::vector<float> in(kCount, 3), out(kCount);
  const std::vector<Value> inputs{Tensor::borrow(DType::f32, {kCount}, in.data())};
  std::vector<Value> outputs{Tensor::borrow(DType::f32, {1, kCount}, out.data())};
  EXPECT_LT(growth_of(allocated_bytes, [&] { session.run(inputs, outputs); }), size_t{kCount});
  EXPECT_EQ(out.back(), 3);
}

}  // namespace
}  // namespace twinrun
