// Times a problem in Twinrun or in another library, and checks the answer. Everything runs on one thread.
#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <future>
#include <string>
#include <vector>

#include "twinrun/twinrun.h"

namespace twinrun::benchmarks {

inline const SessionOptions kOneThread{.threads = 1, .fallback = false};

inline const Shape kToChannelsFirst{0, 3, 1, 2}, kToChannelsLast{0, 2, 3, 1};

/// Uniform from -1 to 1. One shape and seed always give the same elements.
Tensor random_tensor(const Shape& shape, uint64_t seed = 0);

/// A computation with one result, and the interpreter's answer to it.
struct Problem {
  /// `formula` gets a random input of each shape.
  Problem(const std::vector<Shape>& shapes,
          const std::function<Expr(GraphBuilder&, const std::vector<Expr>&)>& formula);

  const float* data(size_t input) const { return inputs[input].tensor().values<float>().data(); }

  Model model;
  std::vector<Value> inputs;
  Tensor expected;
  double flops = 0;
  bool must_match_bit_for_bit = false;
  /// For a lower precision, a bound on the relative RMS error takes the place of the one on each element.
  double allowed_rms_error = 0;
};

/// Made when the first benchmark needs it, so that a filter skips the cost.
using LazyProblem = std::shared_future<Problem>;
LazyProblem lazily(std::function<Problem()> make);

/// These add a benchmark.
void add(const std::string& name, const std::function<void(benchmark::State&)>& body);
/// Runs one session again and again, into one output buffer.
void add_session(const std::string& name, const LazyProblem& problem, const SessionOptions& options = kOneThread);
/// Skipped on a processor that lacks the instructions that Eigen was compiled for.
void add_eigen(const std::string& name, const std::function<void(benchmark::State&)>& body);
void add_eigen(const std::string& name, const LazyProblem& problem,
               const std::function<void(const Problem&, float* result)>& solve);

/// Reports the errors and the rate. A wrong result fails the benchmark, and the program.
void check(benchmark::State& state, const Problem& problem, const Tensor& got);
void fail(benchmark::State& state, const std::string& reason);

void add_operator_benchmarks();
void add_pointwise_benchmarks();

}  // namespace twinrun::benchmarks
