// How the tools compile a session, read its plan, and watch it run.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/execution/compiler.h"
#include "twinrun/stateful_session.h"

namespace twinrun {

Session compile_session(Model model, const SessionOptions& options, const CompileHooks& hooks);

const CompiledGraph& compiled_graph_of(const Session& session);
const Backend& first_backend_of(const Session& session);
int threads_of(const Session& session);
/// Of its settings file, or 0.
double max_error_of(const Session& session);

struct RunTerms {
  StepObserver* observer = nullptr;
  /// Random operators draw as in a first run.
  bool draws_as_new = false;
  /// The observer takes whichever plan runs. Otherwise it relies on `compiled_graph_of`, so the session must be of the
  /// `model_for_inputs`.
  bool takes_any_plan = false;
  /// See `RunState::grows_caches`.
  bool grows_caches = false;
};

/// `Session::run`, on these terms.
void run_session(const Session& session, std::span<const Value> inputs, std::span<Value> outputs,
                 const RunTerms& terms);

/// `StatefulSession::run`, on these terms.
std::vector<Value> run_session(StatefulSession& session, const Inputs& inputs, const RunTerms& terms);

/// The shape of a state before the first run. It has -1 for a size that only the other inputs can tell.
Shape first_shape_of(const Model& model, const Feedback& feedback);

/// A run of a StatefulSession as one of its whole model, and what it takes to compile the same plan again.
struct WholeRun {
  std::vector<Value> inputs, outputs;
  SessionOptions options;
  std::vector<Feedback> feedback;
  uint64_t number = 0;
};

/// `session.run(inputs)`, which also fills `whole`.
std::vector<Value> run_and_keep(StatefulSession& session, const Inputs& inputs, WholeRun& whole);

constexpr Arithmetic arithmetic_of(Precision precision) {
  return precision == Precision::i16    ? Arithmetic::i16
         : precision == Precision::f16  ? Arithmetic::f16
         : precision == Precision::bf16 ? Arithmetic::bf16
                                        : Arithmetic::f32;
}

/// What the options ask for. Throws if their settings file is not for this model.
Precisions precisions_for(const Model& model, const SessionOptions& options);

/// A sentence for each of those precisions and options that the backends cannot honour.
std::vector<std::string> notices_for(const Precisions& precisions, const SessionOptions& options,
                                     std::span<const std::shared_ptr<const Backend>> backends);

}  // namespace twinrun
