#include <cblas.h>

#include <algorithm>

#include "eigen_baselines.h"
#include "harness.h"
#include "runtime/core/elements.h"
#include "runtime/core/text.h"

namespace twinrun::benchmarks {
namespace {

using Exprs = std::vector<Expr>;
using State = benchmark::State;

LazyProblem problem_of(const std::vector<Shape>& shapes,
                       const std::function<Expr(GraphBuilder&, const Exprs&)>& formula) {
  return lazily([=] { return Problem(shapes, formula); });
}

void add_concat() {
  const LazyProblem problem = lazily([] {
    Problem made(std::vector<Shape>(6, {32, 1, 200}),
                 [](GraphBuilder&, const Exprs& x) { return concat({x.begin(), x.end()}, 1); });
    made.must_match_bit_for_bit = true;
    return made;
  });
  add_session("concat_6x32x1x200/cpu", problem);
  add_session("concat_6x32x1x200/interpreter", problem, {.backend = "interpreter", .threads = 1});
}

void add_sgemm(bool transpose_a, bool transpose_b) {
  constexpr int kM = 1023, kN = 1000, kK = 1023;
  constexpr float kAlpha = 0.75F, kBeta = 0.5F;
  const std::string name = message("sgemm_1023x1000x1023/{}{}", transpose_a ? "T" : "N", transpose_b ? "T" : "N");
  const Shape a = transpose_a ? Shape{kK, kM} : Shape{kM, kK}, b = transpose_b ? Shape{kN, kK} : Shape{kK, kN};
  const LazyProblem lazy = problem_of({a, b, {kM, kN}}, [=](GraphBuilder& g, const Exprs& x) {
    return g.op("Gemm", {x[0], x[1], x[2]},
                {{"transA", transpose_a}, {"transB", transpose_b}, {"alpha", kAlpha}, {"beta", kBeta}});
  });
  add_session(name + "/twinrun", lazy);
  add_session(name + "/twinrun_on_highway", lazy, {.threads = 1, .kernels = {{"Gemm", "matmul.highway"}}});
  add(name + "/cblas_sgemm", [=](State& state) {
    const Problem& problem = lazy.get();
    const auto update = [&](Tensor& c) {
      cblas_sgemm(CblasRowMajor, transpose_a ? CblasTrans : CblasNoTrans, transpose_b ? CblasTrans : CblasNoTrans, kM,
                  kN, kK, kAlpha, problem.data(0), a[1], problem.data(1), b[1], kBeta, c.values<float>().data(), kN);
    };
    // BLAS works in place, so only a first call gives the expected result.
    Tensor once = problem.inputs[2].tensor().clone(), repeated = once.clone();
    update(once);
    for ([[maybe_unused]] auto run : state) update(repeated);
    check(state, problem, once);
  });
}

void add_tensor_creation() {
  static constexpr int64_t kSide = 64;
  static bool all_zero = true;
  static constexpr auto kKeep = [](const float* data) { benchmark::DoNotOptimize(data); };
  static constexpr auto kInspect = [](const float* data) {
    all_zero = std::all_of(data, data + kSide * kSide, [](float element) { return element == 0; });
  };
  const auto timing = [](void (*with_zeros)(int64_t, int64_t, void (*)(const float*))) {
    return [=](State& state) {
      for ([[maybe_unused]] auto run : state) with_zeros(kSide, kSide, kKeep);
      with_zeros(kSide, kSide, kInspect);
      if (!all_zero) fail(state, "a new tensor is not all zeros");
    };
  };
  add("tensor_creation_64x64/twinrun", timing([](int64_t rows, int64_t columns, void (*use)(const float*)) {
        use(Tensor(DType::f32, {rows, columns}).values<float>().data());
      }));
  add_eigen("tensor_creation_64x64/eigen", timing(eigen::with_zeros));
}

void add_four_floats() {
  const LazyProblem lazy = problem_of({{4}, {4}}, [](GraphBuilder&, const Exprs& x) { return x[0] + x[1]; });
  // Each of these makes a new output in every run.
  const auto timing = [=](bool fresh_session) {
    return [=](State& state) {
      const Problem& problem = lazy.get();
      const Session reused(problem.model, kOneThread);
      Value result;
      for ([[maybe_unused]] auto run : state) {
        result = {};
        if (fresh_session) {
          Session(problem.model, kOneThread).run(problem.inputs, {&result, 1});
        } else {
          reused.run(problem.inputs, {&result, 1});
        }
      }
      check(state, problem, result.tensor());
    };
  };
  add_session("add_4/reused_session", lazy);
  add("add_4/reused_session_new_output", timing(false));
  add("add_4/fresh_session", timing(true));
  add_eigen("add_4/eigen", lazy, [](const Problem& p, float* y) { eigen::add(p.data(0), p.data(1), y, 4); });
}

void add_beside_eigen(const std::string& name, const LazyProblem& problem,
                      const std::function<void(const Problem&, float*)>& solve) {
  add_session(name + "/twinrun", problem);
  add_eigen(name + "/eigen", problem, solve);
}

void add_small_layers() {
  const auto product = [](GraphBuilder&, const Exprs& x) { return matmul(x[0], x[1]); };
  add_beside_eigen("matmul_64x64", problem_of({{64, 64}, {64, 64}}, product),
                   [](const Problem& p, float* y) { eigen::matmul(p.data(0), p.data(1), y, 1, 64, 64, 64); });
  add_beside_eigen("batched_matmul_32x32x32", problem_of({{32, 32, 32}, {32, 32, 32}}, product),
                   [](const Problem& p, float* y) { eigen::matmul(p.data(0), p.data(1), y, 32, 32, 32, 32); });

  const Tensor filters = random_tensor({3, 3, 3, 16});
  const auto convolution = [=](GraphBuilder& g, const Exprs& x) {
    const Expr y = g.op("Conv", {transpose(x[0], kToChannelsFirst), transposed(filters, {3, 2, 0, 1})});
    return transpose(y, kToChannelsLast);
  };
  add_beside_eigen("conv_nhwc_16x32x32x3_by_3x3x3x16", problem_of({{16, 32, 32, 3}}, convolution),
                   [=](const Problem& p, float* y) {
                     eigen::convolve({.images = 16, .size = 32, .channels = 3, .window = 3, .filters = 16}, p.data(0),
                                     filters.values<float>().data(), y);
                   });

  const Tensor w = random_tensor({128, 64}), b = random_tensor({64});
  add_beside_eigen("dense_relu_128x128x64",
                   problem_of({{128, 128}}, [=](GraphBuilder&, const Exprs& x) { return relu(matmul(x[0], w) + b); }),
                   [=](const Problem& p, float* y) {
                     eigen::dense_relu(p.data(0), w.values<float>().data(), b.values<float>().data(), y, 128, 64, 128);
                   });
  add_beside_eigen("softmax_64x1000",
                   problem_of({{64, 1000}}, [](GraphBuilder&, const Exprs& x) { return softmax(x[0]); }),
                   [](const Problem& p, float* y) { eigen::softmax(p.data(0), y, 64, 1000); });
}

}  // namespace

void add_operator_benchmarks() {
  add_concat();
  add_pointwise_benchmarks();
  add_sgemm(false, false);
  add_sgemm(false, true);
  add_sgemm(true, false);
  add_tensor_creation();
  add_four_floats();
  add_small_layers();
}

}  // namespace twinrun::benchmarks
