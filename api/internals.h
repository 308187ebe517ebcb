// What the project's own tools may reach behind the public API.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/core/watch.h"
#include "runtime/execution/compiler.h"
#include "serializer/onnx/onnx.h"
#include "twinrun/session.h"

namespace twinrun {

struct Model::Impl : LoadedModel {
  /// See api/independent_dims.h.
  std::function<Model()> load_independent;
};

class IndependentPlan;

struct Session::Impl {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::shared_ptr<const Backend>> backends;
  CompiledGraph compiled;
  /// For runs in which input axes of one name differ. Null if no two have one name.
  std::shared_ptr<IndependentPlan> independent;
  std::vector<std::string> notices;
  /// Of the settings file, or 0.
  double max_error = 0;
  int threads = 1;
  uint64_t seed = 0;
  Limits limits;
  std::shared_ptr<MemoryAccount> memory = std::make_shared<MemoryAccount>(0);
  mutable std::atomic<uint64_t> run_count = 0;
};

struct Internals {
  static const Graph& graph(const Model& model) { return model.impl_->graph; }
  static const ModelFiles& files(const Model& model) { return model.impl_->files; }
  static const std::vector<std::string>& overridden_inputs(const Model& model) {
    return model.impl_->overridden_inputs;
  }
  static const std::function<Model()>& load_independent(const Model& model) { return model.impl_->load_independent; }
  static const CompiledGraph& compiled(const Session& session) { return session.impl_->compiled; }
  static double max_error(const Session& session) { return session.impl_->max_error; }
  static int threads(const Session& session) { return session.impl_->threads; }
  static const Backend& first_backend(const Session& session) { return *session.impl_->backends.front(); }
  static Session session(Model model, const SessionOptions& options, const CompileHooks& hooks);
  /// `Session::run`, with an observer if that is not null. With `draws_as_new`, random operators draw as in a first
  /// run. An observer sees the plan of `compiled`, so its session must be of the `model_for_inputs`.
  static void run(const Session& session, std::span<const Value> inputs, std::span<Value> outputs,
                  StepObserver* observer, bool draws_as_new = false);
  /// The same for an observer that takes whichever plan runs.
  static void run_any_plan(const Session& session, std::span<const Value> inputs, std::span<Value> outputs,
                           StepObserver* observer, bool draws_as_new = false);
  /// `Session::run`, but an output may share memory with an input, a constant or another output. The caller must see
  /// to it that there is no `symbol_conflict`.
  static void run_sharing(const Session& session, std::span<const Value> inputs, std::span<Value> outputs);
  static Model model(LoadedModel loaded, std::function<Model()> load_independent = nullptr) {
    return Model(std::make_shared<const Model::Impl>(std::move(loaded), std::move(load_independent)));
  }
};

/// What the options ask for. Throws if their settings file is not for this model.
Precisions precisions_for(const Model& model, const SessionOptions& options);

/// A sentence for each of those precisions that the backend lacks.
std::vector<std::string> notices_for(const Precisions& precisions, const Backend& backend);

/// Every operator that Twinrun has.
const OpRegistry& operators();
OpRegistry& extensible_operators();

/// Throws UsageError for an unknown name, or a backend that cannot run with these options. Letter case does not matter.
std::shared_ptr<const Backend> find_backend(std::string_view name, const BackendOptions& options = {});
inline std::shared_ptr<const Backend> first_backend(const SessionOptions& options) {
  return find_backend(options.backend.substr(0, options.backend.find(',')), options.backend_options);
}
/// Makes another backend available to this process, under its own name.
void add_backend(std::shared_ptr<const Backend> backend);

}  // namespace twinrun
