// Checks a backend against the interpreter, and finds the step where it goes wrong.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/session.h"
#include "twinrun/stateful_session.h"

#pragma GCC visibility push(default)
namespace twinrun {

struct ElementError {
  Shape at;  ///< For a sequence, the item's number comes first.
  double expected = 0;
  double got = 0;
  double error = 0;  ///< Infinite where a NaN, an infinity or a string differs.
};

/// How far a value is from the one that was expected.
struct Comparison {
  /// Why the elements could not be compared, such as another shape; or which string differs.
  std::string mismatch;
  int64_t elements = 0;
  int64_t failures = 0;
  /// Failures in which one side is NaN or infinite.
  int64_t non_finite_failures = 0;
  ElementError largest;
  /// The failure furthest beyond its bound, which need not be the largest error.
  ElementError worst_failure;
  /// RMS of the error over RMS of the expected values, where both sides are finite.
  double relative_rms_error = 0;
  /// For a step, whose elements each have their own bound, `rtol` is 0 and `atol` is the bound of the worst failure.
  double rtol = 0;
  double atol = 0;
  /// For a step: the largest error as a share of its element's bound, and the elements that have no bound.
  double share_of_bound = 0;
  int64_t unbounded = 0;

  bool ok() const { return mismatch.empty() && failures == 0; }
  /// One line on what is wrong.
  std::string summary() const;
};

/// From best to worst. Those between `ok` and `wrong` are differences that the bounds allow.
enum class Verdict : uint8_t { ok, tie, rounding_edge, ill_conditioned, wrong, unrepeatable };

constexpr bool fails(Verdict verdict) { return verdict >= Verdict::wrong; }

/// Such as "rounding edge".
std::string_view name_of(Verdict verdict);

struct OutputReport {
  std::string name;
  Verdict verdict = Verdict::ok;
  std::string evidence;
  Comparison comparison;
};

/// One step of the optimized plan. For a step that ran several times, in a loop, its worst run.
struct StepReport {
  std::vector<std::string> nodes;  ///< The model's nodes that it stands for.
  std::string op, backend, kernel;
  int depth = 0;                    ///< How many subgraphs it lies in.
  std::vector<std::string> inputs;  ///< Types and shapes.
  std::string result;
  Verdict verdict = Verdict::ok;
  std::string evidence;
  /// Against the interpreter on this step's own inputs.
  Comparison local;
  /// The relative RMS error against the reference's whole run, where that has the value too.
  /// It is measured only with `VerifyOptions::steps`, or if something fails.
  std::optional<double> accumulated_error;
  int64_t runs = 0;
  double ms = 0;
  /// Whether it was held to a bound by code other than its own. One that ran on the reference kernel was not.
  bool checked = false;
  /// For a checked step: the smallest relative change of all its results that would fail.
  std::optional<double> sensitivity;
};

/// The first wrong step, and what made it so.
struct Fault {
  StepReport step;
  /// The kernel at fault, or else the rewrite; both are empty if neither could be shown to be.
  std::string kernel, rewrite;
  int rewrite_number = 0;
  std::vector<std::string> rewritten_nodes;
  /// Options of the command with which the step was seen to be right; empty if none were found.
  std::string workaround;
};

struct Verification {
  /// In the order of the model's outputs.
  std::vector<OutputReport> outputs;
  /// In running order.
  std::vector<StepReport> steps;
  std::optional<Fault> first_wrong;
  /// An int8 layer's data was beyond its calibrated range, so the run started again, and these are the float32 steps.
  bool restarted_in_float32 = false;

  /// No output and no step fails.
  bool ok() const;
};

/// Replaces the parts of a default tolerance that are given.
struct ToleranceOverride {
  std::optional<double> rtol;
  std::optional<double> atol;
};

struct VerifyOptions {
  SessionOptions session;
  /// The backend whose outputs are expected. Steps are always checked against the interpreter.
  std::string reference = "interpreter";
  ToleranceOverride tolerance;
  /// By the output's name; these come before `tolerance`.
  std::map<std::string, ToleranceOverride> output_tolerances;
  /// Measures each step's accumulated error too, and puts the table of steps in the text report.
  bool steps = false;
  /// Looks for the rewrite or kernel behind a wrong step, and measures accumulated errors. That takes a few more runs.
  bool blame = true;
};

/// Compiles once, for any number of input sets.
class Verifier {
 public:
  explicit Verifier(const Model& model, const VerifyOptions& options = {});

  Verification run(const Inputs& inputs) const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

/// Where ONNX Runtime or another opaque backend fails on a valid model, this also locates that, as `first_wrong`.
Verification verify(const Model& model, const Inputs& inputs, const VerifyOptions& options = {});
/// The same for `outputs` that a session with these options has given in its first run: they must have the very bits of
/// the run that is checked.
Verification verify_run(const Model& model, const Inputs& inputs, std::span<const Value> outputs,
                        const VerifyOptions& options = {});

struct VerifiedRun {
  std::vector<Value> outputs;
  /// Of all the model's outputs, the bound ones too.
  Verification verification;
};

/// `session.run(inputs)` for a session of `model`, and the check of that run from the state that it started with. The
/// session's own options replace `options.session`. If it throws, the state stays as it was.
VerifiedRun verify_run(const Model& model, StatefulSession& session, const Inputs& inputs,
                       const VerifyOptions& options = {});

/// Of several runs of one model: each output at its worst, with the steps of the first run that has a wrong one, or
/// else of the worst run.
Verification worst_of(const std::vector<Verification>& runs);

/// What `twinrun verify` prints, for a verification that was made with these options.
std::string text_report(const Verification& verification, const VerifyOptions& options = {});
/// The keys "ok", "outputs", "first_wrong" and "steps" of `twinrun verify --json`.
std::string json_report(const Verification& verification);
/// One self-contained page.
std::string html_report(const std::string& title, const Verification& verification);
/// A line for each step.
std::string csv_report(const Verification& verification);
/// JUnit XML, with a suite for each named run.
std::string junit_report(const std::vector<std::pair<std::string, Verification>>& runs);

struct DumpedValue {
  std::string name;
  Value value;
  /// Counts the runs of the subgraph that holds it, from 0.
  int64_t occurrence = 0;
  /// The plan never holds it, so the interpreter computed it from the nearest values that the plan does hold.
  bool is_derived = false;
};

/// Runs the plan as it is, and returns each value whose name, or whose node's name, matches one of the patterns.
/// In a pattern, * stands for any text and ? for any byte. Throws UsageError for one that matches nothing.
std::vector<DumpedValue> dump(const Model& model, const Inputs& inputs, const std::vector<std::string>& patterns,
                              const SessionOptions& options = {});

/// Shrinks a mismatch, and writes it to `folder` in ONNX's test layout. Returns the number of nodes that are left.
/// Throws UsageError if there is no mismatch.
size_t reduce(const Model& model, const Inputs& inputs, const std::filesystem::path& folder,
              const VerifyOptions& options = {});

struct FuzzOptions {
  SessionOptions session;
  /// A graph follows from the seed and its own number alone.
  uint64_t seed = 0;
  int64_t first = 0;
  int64_t count = 1000;
  /// Stops early after this long; 0 sets no limit.
  double seconds = 0;
  /// Each mismatch is reduced into a folder under this one, unless it is empty.
  std::filesystem::path folder;
  /// Told the number of each graph before it runs.
  std::function<void(int64_t)> progress;
  /// For a backend that may end the process: each graph and its inputs are saved here before they run, if it is given.
  std::filesystem::path last_graph;
  /// Any other backend must read ONNX itself, as "onnxruntime" does. It is given models of one node, as written.
  std::string reference = "interpreter";
};

struct FuzzMismatch {
  int64_t graph = 0;
  std::string message;
  /// The options of the command that the graph was run with, such as a forced algorithm.
  std::string options;
  std::filesystem::path folder;
};

struct FuzzReport {
  int64_t graphs = 0;
  std::vector<FuzzMismatch> mismatches;
  /// In how many graphs each of the backend's rewrites applied and each of its kernels ran, 0 included.
  std::map<std::string, int64_t> rewrites, kernels;
  /// With another reference: how many graphs of each operator it ran.
  std::map<std::string, int64_t> operators;
};

/// Verifies every step of random graphs.
FuzzReport fuzz(const FuzzOptions& options = {});

}  // namespace twinrun
#pragma GCC visibility pop
