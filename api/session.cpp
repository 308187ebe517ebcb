#include "twinrun/session.h"

#include <algorithm>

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
  trim_heap();
}

void Internals::run(const Session& session, std::span<const Value> inputs, std::span<Value> outputs,
                    StepObserver* observer, bool draws_as_new) {
  const Session::Impl& impl = *session.impl_;
  check_inputs(impl.inputs, inputs);
  check_buffers(impl.inputs, inputs, impl.outputs, outputs);
  const Watch watch(impl.limits, impl.memory);
  const ThreadScope threads(impl.threads);
  RunState state{.seed = impl.seed,
                 .run_number = draws_as_new ? 0 : impl.run_count.fetch_add(1, std::memory_order_relaxed),
                 .observer = observer};
  impl.compiled.run(inputs, outputs, state, /*for_caller=*/true);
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
