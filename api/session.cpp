#include "twinrun/session.h"

#include <algorithm>
#include <mutex>

#include "api/impl.h"
#include "api/independent_dims.h"
#include "api/layers.h"
#include "api/model_access.h"
#include "api/ports.h"
#include "api/registry.h"
#include "api/session_access.h"
#include "runtime/core/forks.h"
#include "runtime/core/heap.h"
#include "runtime/core/machine.h"
#include "runtime/core/storage.h"
#include "runtime/core/threads.h"
#include "runtime/execution/device.h"
#include "runtime/execution/late_step.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr int kMostThreads = 1024;

Graph take_graph(Model&& model) {
  const Model released_on_return = std::move(model);
  return graph_of(released_on_return).clone();
}

std::vector<Feedback> growable_caches(const Model& model, const SessionOptions& options) {
  // The room to grow into would count against the limit.
  if (options.limits.max_memory > 0) return {};
  std::vector<Feedback> feedback;
  for (const auto [input, output, axis] : kv_caches(graph_of(model))) {
    if (std::ranges::count(feedback, input, &Feedback::input) == 0 && first_backend(options)->make_append(axis))
      feedback.push_back({input, output, {with_outermost(axis)}});
  }
  return feedback;
}

}  // namespace

/// The plan of the same model with `independent_dims`, which is compiled when a run first needs it.
class IndependentPlan {
 public:
  IndependentPlan(IndependentLoader loader, SessionOptions options, Precisions precisions, const CompileHooks& hooks)
      : loader_(std::move(loader)),
        options_(std::move(options)),
        precisions_(std::move(precisions)),
        hooks_{.feedback = hooks.feedback, .optional_feedback = hooks.optional_feedback} {}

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
    CompiledGraph compiled =
        compile(take_graph(load_for_conflict(loader_, conflict)), backends, options_, precisions_, hooks_);
    const std::scoped_lock lock(mutex_);
    if (!compiled_) compiled_ = std::move(compiled);
    return *compiled_;
  }

 private:
  IndependentLoader loader_;
  SessionOptions options_;
  Precisions precisions_;
  CompileHooks hooks_;
  mutable std::mutex mutex_;
  std::optional<CompiledGraph> compiled_;
};

std::optional<Precision> precision_named(std::string_view name) {
  for (const Precision precision : {Precision::f32, Precision::i16, Precision::f16, Precision::bf16}) {
    if (name == to_text(arithmetic_of(precision))) return precision;
  }
  return std::nullopt;
}

Precisions precisions_for(const Model& model, const SessionOptions& options) {
  Precisions precisions{.preferred = arithmetic_of(options.precision)};
  if (options.config.empty()) return precisions;
  const Settings settings = read_settings(options.config);
  precisions.layers = layer_precisions(graph_of(model), settings, options.config);
  precisions.max_error = settings.max_error;
  return precisions;
}

std::vector<std::string> notices_for(const Precisions& precisions, const SessionOptions& options,
                                     std::span<const std::shared_ptr<const Backend>> backends) {
  const Backend& backend = *backends.front();
  std::vector<std::string> notices;
  for (const Arithmetic arithmetic : {Arithmetic::i16, Arithmetic::f16, Arithmetic::bf16, Arithmetic::int8}) {
    const bool is_wanted =
        arithmetic == precisions.preferred || std::ranges::any_of(precisions.layers, [&](const auto& layer) {
          return layer.second.arithmetic == arithmetic;
        });
    if (is_wanted && !backend.computes_in(arithmetic))
      notices.push_back(message("the {} backend has no {} on this processor, so those layers stay in f32",
                                backend.name(), arithmetic));
  }
  for (const auto& each : backends) {
    if (options.reproducible && !each->can_be_reproducible())
      notices.push_back(message("the {} backend cannot promise reproducible bits", each->name()));
  }
  return notices;
}

Session::Session(Model model, const SessionOptions& options) {
  const ForkHold hold;
  const CompileHooks hooks{.optional_feedback = growable_caches(model, options)};
  *this = compile_session(std::move(model), options, hooks);
}

Session compile_session(Model model, const SessionOptions& options, const CompileHooks& hooks) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw UsageError(
        message("{} threads are not possible; use 1 to {}, or 0 for every core", options.threads, kMostThreads));
  }
  const ForkHold hold;
  auto impl = std::make_shared<Internals::SessionImpl>();
  impl->inputs = model.inputs();
  impl->outputs = model.outputs();
  impl->threads = options.threads > 0 ? options.threads : available_cores();
  impl->feedback = hooks.feedback;
  for (const auto& [input, output, placement] : hooks.optional_feedback)
    impl->caches.push_back({input, output, outermost_axis(placement.layout)});
  impl->seed = options.seed;
  impl->first_run = hooks.first_run;
  impl->limits = options.limits;
  const Watch watch(impl->limits, impl->memory);
  impl->backends = listed_backends(options);
  if (options.fallback) impl->backends.push_back(find_backend("interpreter"));
  const ThreadScope threads(impl->threads);
  const Precisions precisions = hooks.precisions ? *hooks.precisions : precisions_for(model, options);
  impl->notices = notices_for(precisions, options, impl->backends);
  impl->max_error = precisions.max_error;
  if (repeats_a_symbol(impl->inputs))
    impl->independent =
        std::make_shared<IndependentPlan>(Internals::of(model).load_independent, options, precisions, hooks);
  impl->compiled = compile(take_graph(std::move(model)), impl->backends, options, precisions, hooks);
  return Internals::wrap(std::shared_ptr<const Internals::SessionImpl>(std::move(impl)));
}

const std::vector<Port>& Session::inputs() const { return impl_->inputs; }

const std::vector<Port>& Session::outputs() const { return impl_->outputs; }

const std::vector<std::string>& Session::notices() const { return impl_->notices; }

std::vector<Value> Session::run(const Inputs& inputs, const OutputBuffers& buffers) const {
  std::vector<Value> outputs = in_order(impl_->outputs, buffers);
  run(in_order(impl_->inputs, inputs), outputs);
  return outputs;
}

void Session::run(std::span<const Value> inputs, std::span<Value> outputs) const {
  run_session(*this, inputs, outputs, {});
}

Tensor DeviceTensor::to_host() const { return device_of(tensor_) != nullptr ? downloaded(tensor_) : tensor_.clone(); }

DeviceTensor Session::to_device(const Tensor& tensor) const {
  check_inputs({{.name = "tensor"}}, std::vector<Value>{tensor});
  if (tensor.dtype() == DType::string) throw UsageError("strings cannot lie on a device");
  const Device* device = impl_->backends.front()->device();
  if (device == nullptr) return DeviceTensor(tensor.clone());
  DeviceTensor placed(device->uploaded(tensor));
  // Another thread may be the one that uses it.
  device->wait();
  return placed;
}

std::vector<Value> Session::run_bound(const Inputs& inputs, const DeviceBinding& bound) const {
  std::vector<Value> given = in_order(impl_->inputs, inputs), results(impl_->outputs.size());
  for (const auto& [name, tensor] : bound.inputs) {
    if (inputs.contains(name)) throw UsageError(message("the input '{}' is both given and bound", name));
    given[find_input(impl_->inputs, name)] = tensor.tensor_;
  }
  for (const auto& [name, tensor] : bound.outputs) results[find_output(impl_->outputs, name)] = tensor.tensor_;
  run(given, results);
  for (const auto& [name, tensor] : bound.outputs) results[find_output(impl_->outputs, name)] = {};
  return results;
}

const std::vector<GrowingCache>& Session::caches() const { return impl_->caches; }

std::vector<Value> Session::run_growing(const Inputs& inputs) const {
  std::vector<Value> given = in_order(impl_->inputs, inputs), results(impl_->outputs.size());
  for (const auto [input, output, axis] : impl_->caches) {
    if (!given[input].is_tensor() || given[input].tensor().rank() <= axis) continue;
    Shape shape = given[input].tensor().shape();
    std::rotate(shape.begin(), shape.begin() + 1, shape.begin() + axis + 1);
    given[input] = given[input].tensor().reshaped(std::move(shape));
  }
  check_inputs(impl_->inputs, given);
  impl_->run(given, results, {.grows_caches = !impl_->caches.empty()}, /*for_caller=*/false);
  for (size_t i = 0; i < results.size(); ++i) {
    const auto cache = std::ranges::find(impl_->caches, i, &GrowingCache::output);
    if (cache == impl_->caches.end()) {
      results[i] = with_copies(results[i], TensorStorage::is_shared);
    } else {
      const Tensor grown = with_copies(results[i], is_shared_state).tensor();
      results[i] = grown.reshaped(memory_order(grown.shape(), with_outermost(cache->axis)));
    }
  }
  return results;
}

void Session::release_memory() const {
  const ForkHold hold;
  impl_->compiled.release_memory();
  if (const CompiledGraph* other = impl_->independent ? impl_->independent->existing() : nullptr)
    other->release_memory();
  trim_heap();
}

uint64_t Session::Impl::run(std::span<const Value> input_values, std::span<Value> output_values, const RunTerms& terms,
                            bool for_caller) const {
  const Watch watch(limits, memory);
  const ThreadScope scope(threads);
  const std::string conflict = independent ? symbol_conflict(inputs, input_values) : std::string();
  if (!conflict.empty() && terms.observer != nullptr && !terms.takes_any_plan) refuse_conflict(conflict);
  RunState state{.seed = seed,
                 .run_number = terms.draws_as_new ? first_run : run_count.fetch_add(1, std::memory_order_relaxed),
                 .observer = terms.observer,
                 .grows_caches = terms.grows_caches};
  (conflict.empty() ? compiled : independent->get(backends, conflict))
      .run(input_values, output_values, state, for_caller);
  return state.run_number;
}

void run_session(const Session& session, std::span<const Value> inputs, std::span<Value> outputs,
                 const RunTerms& terms) {
  const auto& impl = Internals::of(session);
  check_inputs(impl.inputs, inputs);
  check_buffers(impl.outputs, outputs);
  std::vector<Value> staged;
  if (!impl.feedback.empty()) staged.assign(inputs.begin(), inputs.end());
  for (const auto& [input, output, placement] : impl.feedback)
    staged[input] = from_plain(staged[input].tensor(), placement);
  impl.run(staged.empty() ? inputs : staged, outputs, terms, /*for_caller=*/true);
  for (const auto& [input, output, placement] : impl.feedback) outputs[output] = to_plain(outputs[output], placement);
}

const CompiledGraph& compiled_graph_of(const Session& session) { return Internals::of(session).compiled; }

const Backend& first_backend_of(const Session& session) { return *Internals::of(session).backends.front(); }

int threads_of(const Session& session) { return Internals::of(session).threads; }

double max_error_of(const Session& session) { return Internals::of(session).max_error; }

}  // namespace twinrun
