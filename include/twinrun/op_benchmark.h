// Times every algorithm of one operator, and checks each against the interpreter.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "twinrun/attribute.h"
#include "twinrun/session.h"

#pragma GCC visibility push(default)
namespace twinrun {

/// How one algorithm did. Times are in milliseconds.
struct OpResult {
  /// For an operator that runs as several kernels, their names with '+' between them.
  std::string algorithm;
  /// Whether the backend picks it when none is forced.
  bool is_default = false;
  int runs = 0;
  /// Of the operator's own kernels.
  struct {
    double min, median, p90, p99;
  } latency_ms{};
  /// The median time that a run spends, besides, on changing the layout of inputs and outputs.
  double conversion_ms = 0;
  /// At the median latency. 0 for an operator that does no heavy arithmetic.
  double gflops = 0;

  /// Whether every output agrees with the interpreter's. If not, `mismatch` says where.
  bool ok = false;
  std::string mismatch;
  /// The largest of any output.
  double max_abs_error = 0;
  double relative_rms_error = 0;
};

/// `OpBenchmark("MatMul").constant(1).runs(100).run({{64, 32}, {32, 16}})`. Inputs are counted from 0.
/// A wrong setting throws from `run`.
class OpBenchmark {
 public:
  enum class Layout : uint8_t {
    plain,
    channels_last,  ///< Axis 1 varies fastest in memory. For rank 4 and above; the shape is given as always.
  };
  /// Draws one element. The distributions of <random> fit.
  using Generator = std::function<double(std::mt19937_64&)>;

  /// An operator of ONNX opset 27, or "domain::Name".
  explicit OpBenchmark(std::string op);
  OpBenchmark(const OpBenchmark& other);
  OpBenchmark& operator=(const OpBenchmark& other);
  ~OpBenchmark();

  OpBenchmark& attribute(const std::string& name, AttributeValue value);
  /// The default is the fewest that the operator can have.
  OpBenchmark& outputs(size_t count);

  /// For every input that may have it. The default is float32; indices are int64, and conditions bool.
  OpBenchmark& dtype(DType dtype);
  OpBenchmark& dtype(size_t input, DType dtype);
  /// The layout in which the input arrives. An output is converted only to the layout of input 0.
  OpBenchmark& layout(size_t input, Layout layout);
  /// Stores the input in the model, as weights are, so that a kernel may pack it ahead.
  OpBenchmark& constant(size_t input);
  /// Leaves out an optional input. Its shape is ignored.
  OpBenchmark& omit(size_t input);
  /// Uniform values; an integer may be either bound. The default is -1 to 1 for floats, and 0 to 1 for the rest.
  OpBenchmark& range(size_t input, double low, double high);
  /// Takes the place of the range.
  OpBenchmark& generator(size_t input, Generator generator);
  /// Sees the generated inputs, in plain layout, and may change or replace them to make them valid.
  OpBenchmark& constraint(std::function<void(std::span<Tensor> inputs)> constraint);

  /// The default, 0, is as many as fit in a fifth of a second, and at least five.
  OpBenchmark& runs(int count);
  /// Called before each timed run, outside the timing.
  OpBenchmark& before_run(std::function<void(std::string_view algorithm)> hook);
  /// Times this one alone. `run` throws UsageError if it cannot serve.
  OpBenchmark& algorithm(std::string name);
  /// The backend, the threads and the seed of the inputs.
  OpBenchmark& options(SessionOptions options);
  /// Replaces the parts of `twinrun verify`'s default tolerance that are given.
  OpBenchmark& tolerance(std::optional<double> rtol, std::optional<double> atol);

  /// One result for each algorithm that serves inputs of these shapes, the default first.
  std::vector<OpResult> run(const std::vector<Shape>& shapes) const;

 private:
  std::unique_ptr<struct OpSettings> settings_;
};

}  // namespace twinrun
#pragma GCC visibility pop
