#include "twinrun/op_benchmark.h"

#include <algorithm>
#include <set>

#include "api/registry.h"
#include "api/session_access.h"
#include "runtime/core/stopwatch.h"
#include "runtime/execution/step_clock.h"
#include "tools/bench/statistics.h"
#include "tools/bench/summary.h"
#include "tools/op_benchmark/op_problem.h"
#include "tools/verify/examiner.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr double kWarmUpMs = 20;
constexpr double kDefaultBudgetMs = 200;
constexpr size_t kLeastRuns = 5;

/// Whether the step does the operator's own work, rather than a change of layout on its behalf.
bool is_own_step(const Step& step, const SourceNode& subject) {
  const Node& node = *step.node;
  const bool is_reorder = node.input(0) == node.output();
  return !is_reorder && std::ranges::find(node.sources, subject.id, &SourceNode::id) != node.sources.end();
}

/// Lists the kernels that really run: one that was planned may still hand these shapes to the reference kernel.
class KernelLister final : public StepObserver {
 public:
  explicit KernelLister(const SourceNode& subject) : subject_(subject) {}

  void before(const StepValues& /*values*/) override {}
  void after(const StepValues& values) override {
    if (is_own_step(values.step(), subject_) && std::ranges::find(names, values.kernel_name()) == names.end())
      names.emplace_back(values.kernel_name());
  }

  std::vector<std::string> names;

 private:
  const SourceNode& subject_;
};

class StepTimer final : public StepObserver {
 public:
  explicit StepTimer(const SourceNode& subject) : subject_(subject) {}

  void before(const StepValues& values) override { clock_ = StepClock(values.step()); }
  void after(const StepValues& values) override {
    const double ms = clock_.stop();
    (is_own_step(values.step(), subject_) ? own_ms : conversion_ms) += ms;
  }

  double own_ms = 0, conversion_ms = 0;

 private:
  const SourceNode& subject_;
  StepClock clock_;
};

/// The problem compiled with one choice of algorithm.
struct Candidate {
  SessionOptions options;
  Session session;
  std::string name;
};

/// An empty `algorithm` leaves the choice to the backend. Throws UsageError for one that cannot serve.
Candidate compile_with(const std::string& algorithm, const OpProblem& problem, SessionOptions options) {
  const std::string& op = problem.subject.op;
  options.kernels.erase(op);
  if (!algorithm.empty()) options.kernels[op] = algorithm;
  const Session session(problem.model, options);
  KernelLister kernels(problem.subject);
  std::vector<Value> outputs(session.outputs().size());
  run_session(session, problem.inputs, outputs, {.observer = &kernels});
  if (kernels.names.empty())
    throw UsageError(message("there is nothing to time: with these inputs, {} does no work in a run", op));
  const std::string name = join(kernels.names, "+");
  if (!algorithm.empty() && std::ranges::find(kernels.names, algorithm) == kernels.names.end())
    throw UsageError(message("{} cannot run this {}, which goes to {}", algorithm, op, name));
  return {options, session, name};
}

std::set<std::string> algorithms_of(const SessionOptions& options) {
  std::set<std::string> names;
  for (const std::string& backend : split(options.backend, ',')) {
    for (std::string& name : find_backend(backend, options.backend_options)->algorithms())
      names.insert(std::move(name));
  }
  return names;
}

std::optional<Candidate> compile_if_it_serves(const std::string& algorithm, const OpProblem& problem,
                                              const SessionOptions& options) {
  try {
    return compile_with(algorithm, problem, options);
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

void time_runs(const Candidate& candidate, const OpProblem& problem, const OpSettings& settings, OpResult& result) {
  // The outputs are kept from run to run, so that no kernel is charged for touching fresh pages.
  std::vector<Value> outputs(candidate.session.outputs().size());
  const Stopwatch warming;
  do {
    candidate.session.run(problem.inputs, outputs);
  } while (warming.ms() < kWarmUpMs);

  std::vector<double> own, conversions;
  const Stopwatch sampling;
  while (settings.runs > 0 ? std::ssize(own) < settings.runs
                           : own.size() < kLeastRuns || sampling.ms() < kDefaultBudgetMs) {
    if (settings.before_run) settings.before_run(candidate.name);
    StepTimer timer(problem.subject);
    run_session(candidate.session, problem.inputs, outputs, {.observer = &timer});
    own.push_back(timer.own_ms);
    conversions.push_back(timer.conversion_ms);
  }
  const Latency latency = latency_of(own);
  result.runs = static_cast<int>(own.size());
  result.latency_ms = {latency.min, latency.median, latency.p90, latency.p99};
  result.conversion_ms = latency_of(conversions).median;
  result.gflops = latency.median > 0 ? count_flops(problem.model, problem.inputs) / latency.median / 1e6 : 0;
}

OpResult measure(const Candidate& candidate, const OpProblem& problem, const OpSettings& settings) {
  OpResult result{.algorithm = candidate.name};
  time_runs(candidate, problem, settings, result);
  const Examiner examiner(problem.model,
                          {.session = candidate.options, .tolerance = settings.tolerance, .blame = false});
  const Verification verification = examiner.run(problem.inputs).verification;
  result.ok = verification.ok();
  for (const OutputReport& report : verification.outputs) {
    const Comparison& output = report.comparison;
    result.max_abs_error = std::max(result.max_abs_error, output.largest.error);
    result.relative_rms_error = std::max(result.relative_rms_error, output.relative_rms_error);
    if (result.mismatch.empty()) result.mismatch = output.summary();
    if (result.mismatch.empty()) result.mismatch = report.evidence;
  }
  return result;
}

}  // namespace

OpBenchmark::OpBenchmark(std::string op) : settings_(std::make_unique<OpSettings>(std::move(op))) {}

OpBenchmark::OpBenchmark(const OpBenchmark& other) : settings_(std::make_unique<OpSettings>(*other.settings_)) {}

OpBenchmark& OpBenchmark::operator=(const OpBenchmark& other) {
  if (this != &other) *settings_ = *other.settings_;
  return *this;
}

OpBenchmark::~OpBenchmark() = default;

OpBenchmark& OpBenchmark::attribute(const std::string& name, AttributeValue value) {
  settings_->attributes.insert_or_assign(name, std::move(value));
  return *this;
}

OpBenchmark& OpBenchmark::outputs(size_t count) {
  settings_->outputs = count;
  return *this;
}

OpBenchmark& OpBenchmark::dtype(DType dtype) {
  settings_->dtype = dtype;
  return *this;
}

OpBenchmark& OpBenchmark::dtype(size_t input, DType dtype) {
  settings_->inputs[input].dtype = dtype;
  return *this;
}

OpBenchmark& OpBenchmark::layout(size_t input, Layout layout) {
  settings_->inputs[input].layout = layout;
  return *this;
}

OpBenchmark& OpBenchmark::constant(size_t input) {
  settings_->inputs[input].is_constant = true;
  return *this;
}

OpBenchmark& OpBenchmark::omit(size_t input) {
  settings_->inputs[input].is_omitted = true;
  return *this;
}

OpBenchmark& OpBenchmark::range(size_t input, double low, double high) {
  settings_->inputs[input].range = {low, high};
  return *this;
}

OpBenchmark& OpBenchmark::generator(size_t input, Generator generator) {
  settings_->inputs[input].generator = std::move(generator);
  return *this;
}

OpBenchmark& OpBenchmark::constraint(std::function<void(std::span<Tensor>)> constraint) {
  settings_->constraint = std::move(constraint);
  return *this;
}

OpBenchmark& OpBenchmark::runs(int count) {
  settings_->runs = count;
  return *this;
}

OpBenchmark& OpBenchmark::before_run(std::function<void(std::string_view)> hook) {
  settings_->before_run = std::move(hook);
  return *this;
}

OpBenchmark& OpBenchmark::algorithm(std::string name) {
  settings_->algorithm = std::move(name);
  return *this;
}

OpBenchmark& OpBenchmark::options(SessionOptions options) {
  settings_->session = std::move(options);
  return *this;
}

OpBenchmark& OpBenchmark::tolerance(std::optional<double> rtol, std::optional<double> atol) {
  settings_->tolerance = {rtol, atol};
  return *this;
}

std::vector<OpResult> OpBenchmark::run(const std::vector<Shape>& shapes) const {
  const OpSettings& settings = *settings_;
  if (settings.runs < 0) throw UsageError(message("{} runs are not possible", settings.runs));
  const OpProblem problem = make_problem(settings, shapes);
  std::string forced = settings.algorithm;
  if (forced.empty() && settings.session.kernels.contains(problem.subject.op))
    forced = settings.session.kernels.at(problem.subject.op);

  const Candidate usual = compile_with({}, problem, settings.session);
  std::vector<OpResult> results{
      measure(forced.empty() ? usual : compile_with(forced, problem, settings.session), problem, settings)};
  results.front().is_default = results.front().algorithm == usual.name;
  if (!forced.empty()) return results;
  for (const std::string& algorithm : algorithms_of(settings.session)) {
    const std::optional<Candidate> other = compile_if_it_serves(algorithm, problem, settings.session);
    if (other && std::ranges::find(results, other->name, &OpResult::algorithm) == results.end())
      results.push_back(measure(*other, problem, settings));
  }
  return results;
}

}  // namespace twinrun
