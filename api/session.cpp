#include "twinrun/session.h"

#include <algorithm>
#include <mutex>

#include "api/independent_dims.h"
#include "api/internals.h"
#include "api/layers.h"
#include "api/ports.h"
#include "runtime/core/forks.h"
#include "runtime/core/heap.h"
#include "runtime/core/machine.h"
#include "runtime/core/threads.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr int kMostThreads = 1024;

Graph take_graph(Model&& model) {
  const Model released_on_return = std::move(model);
  return Internals::graph(released_on_return).clone();
}

}  // namespace

/// The plan of the same model with `independent_dims`, which is compiled when a run first needs it.
class IndependentPlan {
 public:
  IndependentPlan(IndependentLoader loader, SessionOptions options, Precisions precisions)
      : loader_(std::move(loader)), options_(std::move(options)), precisions_(std::move(precisions)) {}

  /// Null until it is compiled. From then on it lives as long as this object.
  const CompiledGraph* existing() const {
    const ForkHold hold;
    const std::scoped_lock lock(mutex_);
    return compiled_ ? &*compiled_ : nullptr;
  }

  const CompiledGraph& get(const std::vector<std::shared_ptr<const Backend>>& backends, const std::string& conflict) {
    if (const CompiledGraph* compiled = existing()) return *compiled;
    // Compiling lets a fork go ahead, so it must hold no lock. Of threads that race here, the first one's plan stays.
    const ForkHold hold;
    CompiledGraph compiled = compile(take_graph(load_for_conflict(loader_, conflict)), backends, options_, precisions_);
    const std::scoped_lock lock(mutex_);
    if (!compiled_) compiled_ = std::move(compiled);
    return *compiled_;
  }

 private:
  IndependentLoader loader_;
  SessionOptions options_;
  Precisions precisions_;
  mutable std::mutex mutex_;
  std::optional<CompiledGraph> compiled_;
};

Precisions precisions_for(const Model& model, const SessionOptions& options) {
  Precisions precisions{.prefers_bf16 = options.precision == Precision::bf16};
  if (options.config.empty()) return precisions;
  const Settings settings = read_settings(options.config);
  precisions.layers = layer_precisions(Internals::graph(model), settings, options.config);
  precisions.max_error = settings.max_error;
  return precisions;
}

std::vector<std::string> notices_for(const Precisions& precisions, const Backend& backend) {
  std::vector<std::string> notices;
  for (const Arithmetic arithmetic : {Arithmetic::bf16, Arithmetic::int8}) {
    const bool is_wanted = (arithmetic == Arithmetic::bf16 && precisions.prefers_bf16) ||
                           std::ranges::any_of(precisions.layers, [&](const auto& layer) {
                             return layer.second.arithmetic == arithmetic;
                           });
    if (is_wanted && !backend.computes_in(arithmetic))
      notices.push_back(message("the {} backend has no {} on this processor, so those layers stay in f32",
                                backend.name(), arithmetic));
  }
  return notices;
}

Session::Session(Model model, const SessionOptions& options)
    : Session(Internals::session(std::move(model), options, {})) {}

Session Internals::session(Model model, const SessionOptions& options, const CompileHooks& hooks) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw UsageError(
        message("{} threads are not possible; use 1 to {}, or 0 for every core", options.threads, kMostThreads));
  }
  const ForkHold hold;
  auto impl = std::make_shared<Session::Impl>();
  impl->inputs = model.inputs();
  impl->outputs = model.outputs();
  impl->threads = options.threads > 0 ? options.threads : available_cores();
  impl->seed = options.seed;
  impl->limits = options.limits;
  const Watch watch(impl->limits, impl->memory);
  for (const std::string& name : split(options.backend, ','))
    impl->backends.push_back(find_backend(name, options.backend_options));
  if (impl->backends.empty()) throw UsageError("no backend is named");
  if (options.fallback) impl->backends.push_back(find_backend("interpreter"));
  const ThreadScope threads(impl->threads);
  const Precisions precisions = hooks.precisions ? *hooks.precisions : precisions_for(model, options);
  impl->notices = notices_for(precisions, *impl->backends.front());
  impl->max_error = precisions.max_error;
  if (repeats_a_symbol(impl->inputs))
    impl->independent = std::make_shared<IndependentPlan>(load_independent(model), options, precisions);
  impl->compiled = compile(take_graph(std::move(model)), impl->backends, options, precisions, hooks);
  return Session(std::move(impl));
}

const std::vector<Port>& Session::inputs() const { return impl_->inputs; }

const std::vector<Port>& Session::outputs() const { return impl_->outputs; }

const std::vector<std::string>& Session::notices() const { return impl_->notices; }

std::vector<Value> Session::run(const Inputs& inputs) const {
  std::vector<Value> outputs(impl_->outputs.size());
  run(in_order(impl_->inputs, inputs), outputs);
  return outputs;
}

void Session::run(std::span<const Value> inputs, std::span<Value> outputs) const {
  Internals::run(*this, inputs, outputs, nullptr);
}

void Session::release_memory() const {
  const ForkHold hold;
  impl_->compiled.release_memory();
  if (const CompiledGraph* other = impl_->independent ? impl_->independent->existing() : nullptr)
    other->release_memory();
  trim_heap();
}

void Internals::run(const Session& session, std::span<const Value> inputs, std::span<Value> outputs,
                    StepObserver* observer, bool draws_as_new) {
  const std::string conflict = observer != nullptr ? symbol_conflict(session.inputs(), inputs) : std::string();
  if (!conflict.empty()) refuse_conflict(conflict);
  run_any_plan(session, inputs, outputs, observer, draws_as_new);
}

void Internals::run_any_plan(const Session& session, std::span<const Value> inputs, std::span<Value> outputs,
                             StepObserver* observer, bool draws_as_new) {
  const Session::Impl& impl = *session.impl_;
  check_inputs(impl.inputs, inputs);
  check_buffers(impl.inputs, inputs, impl.outputs, outputs);
  const Watch watch(impl.limits, impl.memory);
  const ThreadScope threads(impl.threads);
  const std::string conflict = impl.independent ? symbol_conflict(impl.inputs, inputs) : std::string();
  const CompiledGraph& compiled = conflict.empty() ? impl.compiled : impl.independent->get(impl.backends, conflict);
  RunState state{.seed = impl.seed,
                 .run_number = draws_as_new ? 0 : impl.run_count.fetch_add(1, std::memory_order_relaxed),
                 .observer = observer};
  compiled.run(inputs, outputs, state, /*for_caller=*/true);
}

void Internals::run_sharing(const Session& session, std::span<const Value> inputs, std::span<Value> outputs) {
  const Session::Impl& impl = *session.impl_;
  check_inputs(impl.inputs, inputs);
  const Watch watch(impl.limits, impl.memory);
  const ThreadScope threads(impl.threads);
  RunState state{.seed = impl.seed, .run_number = impl.run_count.fetch_add(1, std::memory_order_relaxed)};
  impl.compiled.run(inputs, outputs, state);
}

}  // namespace twinrun
