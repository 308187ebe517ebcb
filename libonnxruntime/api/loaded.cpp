#include "libonnxruntime/api/loaded.h"

#include <algorithm>

#include "api/model_access.h"
#include "api/ports.h"
#include "libonnxruntime/api/status.h"
#include "runtime/core/log.h"
#include "runtime/core/storage.h"
#include "runtime/execution/late_step.h"
#include "twinrun/error.h"

namespace twinrun::c_api {
namespace {

namespace fs = std::filesystem;

Model load_model(const ModelSource& source, const OrtSessionOptions& settings) {
  const LoadOptions options{.reloadable = true, .edits = settings.edits};
  if (source.bytes.data() == nullptr && !fs::exists(source.file))
    throw Failure(ORT_NO_SUCHFILE, message("cannot load '{}': there is no such file", source.file.native()));
  const auto folder = settings.entries.find("session.model_external_initializers_file_folder_path");
  try {
    if (source.bytes.data() == nullptr) return Model::load(source.file, options);
    return Model::load_from_memory(source.bytes, folder != settings.entries.end() ? fs::path(folder->second) : ".",
                                   options);
  } catch (const FileError& error) {
    throw Failure(ORT_INVALID_PROTOBUF, error.what());
  } catch (const ModelError& error) {
    throw Failure(ORT_INVALID_GRAPH, error.what());
  }
}

/// ONNX Runtime does not check the rank of an input that is declared a scalar, and programs rely on that.
Value as_declared(const Value& value, const Port& port) {
  const bool is_scalar = port.shape && port.shape->empty() && value.is_tensor() && value.tensor().size() == 1;
  return is_scalar ? value.tensor().reshaped({}) : value;
}

/// ONNX Runtime lets a run leave those out.
Inputs fillers_for_unread_inputs(const Model& model) {
  const Graph& graph = graph_of(model);
  Inputs fillers;
  for (size_t i = 0; i < model.inputs().size(); ++i) {
    const Port& port = model.inputs()[i];
    const Wire* wire = graph.inputs()[i];
    if (port.kind != Value::Kind::tensor || port.optional || port.dtype == DType::undefined ||
        !wire->consumers.empty() || wire->uses_as_output > 0)
      continue;
    Shape shape;
    for (const Dimension& axis : port.shape.value_or(std::vector<Dimension>()))
      shape.push_back(std::max<int64_t>(axis.size, 0));
    fillers[port.name] = Tensor(port.dtype, shape);
  }
  return fillers;
}

/// Programs mostly name ports in the model's own order.
size_t position_of(const std::vector<Port>& ports, std::string_view name, size_t guess, auto find) {
  return guess < ports.size() && ports[guess].name == name ? guess : find(ports, name);
}

}  // namespace

Loaded::Plan::Plan(std::vector<std::string> names, Model source, bool keeps_model, const SessionOptions& options)
    : overridden(std::move(names)),
      model(keeps_model ? std::make_shared<const Model>(source) : nullptr),
      session(std::move(source), options) {}

Loaded::Loaded(const ModelSource& source, const OrtSessionOptions& settings, int threads)
    : options_{.threads = std::max(threads, 0)} {
  if (!settings.optimizes) options_.disabled_rewrites = {"all"};
  options_ = with_options_of_exec(options_);
  if (settings.profile_prefix) profile_ = std::make_unique<Profile>(*settings.profile_prefix);

  Model model = load_model(source, settings);
  metadata_ = model.metadata();
  unread_inputs_ = fillers_for_unread_inputs(model);
  if (const std::vector<std::string>& stored = model.stored_inputs(); !stored.empty()) {
    stored_inputs_ = model.reload({.overridden_initializers = stored}).inputs();
    std::erase_if(stored_inputs_, [&](const Port& port) { return std::ranges::count(stored, port.name) == 0; });
  }
  // Such a file is only a cache.
  if (!settings.optimized_file.empty()) save_model(source, settings.edits, model, settings.optimized_file);
  watcher_ = Watcher::of(source, settings.edits, model);
  // A run may need another plan, and by then the files may have changed. Else the weights go as they are packed.
  const bool keeps_model = !stored_inputs_.empty() || (watcher_ && watcher_->needs_model());
  plain_ = std::make_shared<Plan>(std::vector<std::string>(), std::move(model), keeps_model, options_);
  if (profile_) profile_->add("session_initialization", 0);
}

Loaded::~Loaded() {
  try {
    if (profile_) profile_->finish();
  } catch (const std::exception& error) {
    log_info("the profile is lost: {}", error.what());
  }
}

std::shared_ptr<Loaded::Plan> Loaded::plan_for(std::span<const NamedValue> inputs) {
  std::vector<std::string> overridden;
  for (const Port& port : stored_inputs_) {
    if (std::ranges::count(inputs, port.name, &NamedValue::name) > 0) overridden.push_back(port.name);
  }
  if (overridden.empty()) return plain_;
  std::shared_ptr<Plan> plan = overriding_;
  if (!plan || plan->overridden != overridden) {
    Model model = plain_->model.load()->reload({.overridden_initializers = overridden, .reloadable = true});
    overriding_ = plan = std::make_shared<Plan>(overridden, std::move(model), true, options_);
  }
  return plan;
}

void Loaded::run_profiled(const Session& session, std::span<const Value> inputs, std::span<Value> outputs,
                          const OrtRunOptions* options) const {
  std::optional<LimitScope> scope;
  const Limits limits{.cancelled = [options] { return options->terminates.load(); }};
  if (options != nullptr) scope.emplace(limits);
  std::optional<Profile> of_this_run;
  if (!profile_ && options != nullptr && options->profile_prefix) of_this_run.emplace(*options->profile_prefix);
  Profile* profile = of_this_run ? &*of_this_run : profile_.get();
  if (profile == nullptr) return session.run(inputs, outputs);

  Inputs named;
  OutputBuffers buffers;
  for (size_t i = 0; i < inputs.size(); ++i) named[session.inputs()[i].name] = inputs[i];
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].is_tensor()) buffers[session.outputs()[i].name] = outputs[i].tensor();
  }
  std::vector<StepTime> steps;
  const double start_us = profile->now_us();
  std::ranges::move(run_timed(session, named, steps, buffers), outputs.begin());
  profile->add("model_run", start_us, steps);
  if (of_this_run) of_this_run->finish();
}

void Loaded::run(std::span<const NamedValue> inputs, std::span<NamedValue> outputs, const OrtRunOptions* options) {
  if (outputs.empty()) throw UsageError("a run needs at least one output");
  const std::shared_ptr<Plan> plan = plan_for(inputs);
  const Session& session = plan->session;
  std::vector<Value> given(session.inputs().size()), results(session.outputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t position = position_of(session.inputs(), inputs[i].name, i, find_input);
    given[position] = as_declared(inputs[i].value, session.inputs()[position]);
  }
  for (const auto& [name, filler] : unread_inputs_) {
    Value& value = given[find_input(session.inputs(), name)];
    if (value.kind() == Value::Kind::none) value = filler;
  }
  std::vector<size_t> positions;
  for (const auto& [name, value] : outputs) {
    positions.push_back(position_of(session.outputs(), name, positions.size(), find_output));
    if (value.is_tensor()) results[positions.back()] = as_declared(value, session.outputs()[positions.back()]);
  }

  const auto run = [&] { run_profiled(session, given, results, options); };
  if (watcher_) {
    // A buffer may be an input too.
    if (watcher_->reads_inputs() && std::ranges::any_of(results, &Value::is_tensor))
      for (Value& value : given) value = with_copies(value, [](const Tensor&) { return true; });
    watcher_->watch(run, session, plan->model.load().get(), options_, given, results, plan->overridden.empty());
    if (stored_inputs_.empty()) plan->model = nullptr;
  } else {
    run();
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    Value& output = outputs[i].value;
    const Value& result = results[positions[i]];
    if (!output.is_tensor()) {
      output = result;
    } else if (output.tensor().data() != result.tensor().data()) {
      if (output.dtype() != result.dtype() || output.tensor().shape() != result.tensor().shape())
        throw UsageError(message("the two buffers for the output '{}' differ in type or shape", outputs[i].name));
      copy_contents(output.tensor(), result.tensor());
    }
  }
}

}  // namespace twinrun::c_api
