#include "harness.h"

#include <cblas.h>

#include <cstring>
#include <iostream>
#include <random>

#include "api/registry.h"
#include "eigen_baselines.h"
#include "runtime/core/text.h"
#include "tools/bench/summary.h"
#include "tools/verify/compare.h"

namespace twinrun::benchmarks {
namespace {

/// That of `twinrun verify` for float32.
constexpr double kRelativeTolerance = 1e-4;

bool any_failed = false;

#ifdef __x86_64__
bool can_run_eigen() { return __builtin_cpu_supports(TWINRUN_EIGEN_LEVEL); }
#else
bool can_run_eigen() { return true; }
#endif

Model model_of(const std::vector<Shape>& shapes,
               const std::function<Expr(GraphBuilder&, const std::vector<Expr>&)>& formula) {
  GraphBuilder graph;
  std::vector<Expr> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) inputs.push_back(graph.input(message("x{}", inputs.size()), shape));
  return graph.build({{"y", formula(graph, inputs)}});
}

std::string kernels_of(const Session& session) {
  std::vector<std::string> names;
  for (const PlannedStep& planned : planned_steps(session)) names.push_back(planned.step.kernel);
  return join(names, " ");
}

void describe_libraries() {
  for (const auto& [key, value] : first_backend(kOneThread)->info().details) benchmark::AddCustomContext(key, value);
  benchmark::AddCustomContext("eigen", can_run_eigen() ? eigen::description() : "skipped");
  benchmark::AddCustomContext("threads", "1");
}

}  // namespace

Tensor random_tensor(const Shape& shape, uint64_t seed) {
  Tensor tensor(DType::f32, shape);
  std::mt19937_64 engine(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (float& element : tensor.values<float>()) element = uniform(engine);
  return tensor;
}

Problem::Problem(const std::vector<Shape>& shapes,
                 const std::function<Expr(GraphBuilder&, const std::vector<Expr>&)>& formula)
    : model(model_of(shapes, formula)) {
  for (const Shape& shape : shapes) inputs.emplace_back(random_tensor(shape, inputs.size() + 1));
  Value result;
  Session(model, {.backend = "interpreter"}).run(inputs, {&result, 1});
  expected = result.tensor();
  flops = count_flops(model, inputs);
}

LazyProblem lazily(std::function<Problem()> make) { return std::async(std::launch::deferred, std::move(make)); }

void add(const std::string& name, const std::function<void(benchmark::State&)>& body) {
  benchmark::RegisterBenchmark(name, body)->UseRealTime();
}

void add_session(const std::string& name, const LazyProblem& lazy, const SessionOptions& options) {
  add(name, [=](benchmark::State& state) {
    const Problem& problem = lazy.get();
    const Session session(problem.model, options);
    if (!session.notices().empty()) return state.SkipWithMessage(session.notices()[0]);
    Value result = Tensor(DType::f32, problem.expected.shape());
    session.run(problem.inputs, {&result, 1});
    for ([[maybe_unused]] auto run : state) session.run(problem.inputs, {&result, 1});
    state.SetLabel(kernels_of(session));
    check(state, problem, result.tensor());
  });
}

void add_eigen(const std::string& name, const std::function<void(benchmark::State&)>& body) {
  add(name, [=](benchmark::State& state) {
    if (!can_run_eigen()) return state.SkipWithMessage("this processor is below " TWINRUN_EIGEN_LEVEL);
    state.SetLabel(TWINRUN_EIGEN_LEVEL);
    body(state);
  });
}

void add_eigen(const std::string& name, const LazyProblem& lazy,
               const std::function<void(const Problem&, float*)>& solve) {
  add_eigen(name, [=](benchmark::State& state) {
    const Problem& problem = lazy.get();
    Tensor result(DType::f32, problem.expected.shape());
    float* elements = result.values<float>().data();
    for ([[maybe_unused]] auto run : state) solve(problem, elements);
    check(state, problem, result);
  });
}

void check(benchmark::State& state, const Problem& problem, const Tensor& got) {
  const Comparison comparison = compare(problem.expected, got, {.rtol = kRelativeTolerance});
  if (problem.allowed_rms_error > 0 ? !(comparison.relative_rms_error <= problem.allowed_rms_error) : !comparison.ok())
    return fail(state, comparison.summary());
  if (problem.must_match_bit_for_bit && std::memcmp(problem.expected.data(), got.data(), got.byte_size()) != 0)
    return fail(state, "the result differs from the interpreter's in some bits");
  state.counters["max_error"] = comparison.largest.error;
  state.counters["rms_error"] = comparison.relative_rms_error;
  if (problem.flops > 0) state.counters["FLOPS"] = {problem.flops, benchmark::Counter::kIsIterationInvariantRate};
}

void fail(benchmark::State& state, const std::string& reason) {
  any_failed = true;
  state.SkipWithError(reason);
}

}  // namespace twinrun::benchmarks

int main(int argc, char** argv) try {
  using namespace twinrun::benchmarks;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  openblas_set_num_threads(1);
  describe_libraries();
  add_operator_benchmarks();
  if (benchmark::RunSpecifiedBenchmarks() == 0) return 2;
  benchmark::Shutdown();
  return any_failed ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << "twinrun-benchmarks: " << error.what() << '\n';
  return 2;
}
