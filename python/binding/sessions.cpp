#include <algorithm>

#include "caches.h"
#include "unlocked.h"

namespace twinrun::python {
namespace {

using namespace nb::literals;

nb::list run(const Session& session, const Names& names, nb::handle feed, const RunOptions* options,
             nb::handle arrays) {
  const std::vector<size_t> positions = positions_of(names, session.outputs());
  const OutputBuffers buffers = to_buffers(arrays);
  if (buffers.empty() && !session.caches().empty()) {
    const FedCaches caches(session, feed);
    const Inputs inputs = caches.inputs();
    const auto work = [&] { return caches.grow() ? session.run_growing(inputs) : session.run(inputs); };
    return caches.to_python(unlocked(work, options), positions);
  }
  const Inputs inputs = to_inputs(feed, session.inputs());
  return to_python(unlocked([&] { return session.run(inputs, buffers); }, options), positions);
}

nb::list run_bound(const Session& session, nb::handle feed, DeviceTensors inputs, DeviceTensors outputs,
                   const RunOptions* options) {
  const Inputs given = to_inputs(feed, session.inputs());
  const DeviceBinding bound{std::move(inputs), std::move(outputs)};
  return to_python(unlocked([&] { return session.run_bound(given, bound); }, options),
                   positions_of({}, session.outputs()));
}

nb::list run_with_state(StatefulSession& session, const Names& names, nb::handle feed, const RunOptions* options) {
  const std::vector<size_t> positions = positions_of(names, session.outputs());
  const Inputs inputs = to_inputs(feed, session.inputs());
  return to_python(unlocked([&] { return session.run(inputs); }, options), positions);
}

nb::tuple run_with_times(const Session& session, const Names& names, nb::handle feed, const RunOptions* options,
                         nb::handle arrays) {
  const std::vector<size_t> positions = positions_of(names, session.outputs());
  const Inputs inputs = to_inputs(feed, session.inputs());
  const OutputBuffers buffers = to_buffers(arrays);
  std::vector<StepTime> steps;
  const std::vector<Value> outputs = unlocked([&] { return run_timed(session, inputs, steps, buffers); }, options);
  nb::list times;
  for (const auto& [node, op, kernel, start_ms, ms] : steps)
    times.append(nb::make_tuple(node, op, kernel, start_ms, ms));
  return nb::make_tuple(to_python(outputs, positions), times);
}

template <class AnySession>
nb::class_<AnySession> bind_session(nb::module_& module, const char* name) {
  return nb::class_<AnySession>(module, name)
      .def_prop_ro("inputs", &AnySession::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &AnySession::outputs, nb::rv_policy::copy)
      .def_prop_ro("notices", &AnySession::notices);
}

LoadOptions load_options(std::vector<std::string> overridden_initializers, bool independent_dims, bool map_weights,
                         bool reloadable) {
  return {std::move(overridden_initializers), independent_dims, map_weights, reloadable};
}

void edit(LoadOptions& options, std::map<std::string, int64_t> dims, std::map<std::string, int64_t> denoted_dims,
          const std::map<std::string, nb::handle>& initializers, const std::map<std::string, nb::bytes>& files) {
  options.edits = {std::move(dims), std::move(denoted_dims)};
  for (const auto& [name, array] : initializers)
    options.edits.initializers[name] = to_value(array, {.name = name}).tensor();
  for (const auto& [name, bytes] : files) options.edits.external_files[name].assign(bytes.c_str(), bytes.size());
}

Model load_file(const std::filesystem::path& file, const LoadOptions& options) {
  return unlocked([&] { return Model::load(file, options); });
}

Model load_bytes(const nb::bytes& bytes, const LoadOptions& options, const std::filesystem::path& folder) {
  const std::span data(static_cast<const std::byte*>(bytes.data()), bytes.size());
  return unlocked([&] { return Model::load_from_memory(data, folder, options); });
}

SessionOptions session_options(std::string backend, int threads, bool fallback,
                               std::vector<std::string> disabled_rewrites, std::map<std::string, std::string> kernels,
                               uint64_t seed, const std::string& precision, std::optional<std::filesystem::path> config,
                               BackendOptions backend_options, size_t max_memory, double timeout, bool reproducible) {
  return {.backend = std::move(backend),
          .threads = threads,
          .fallback = fallback,
          .disabled_rewrites = std::move(disabled_rewrites),
          .kernels = std::move(kernels),
          .seed = seed,
          .precision = precision_named(precision).value_or(Precision::f32),
          .config = std::move(config).value_or(""),
          .backend_options = std::move(backend_options),
          .limits = {max_memory, timeout},
          .reproducible = reproducible};
}

void bind_model(nb::module_& module) {
  nb::class_<Metadata>(module, "Metadata")
      .def_ro("producer_name", &Metadata::producer_name)
      .def_ro("domain", &Metadata::domain)
      .def_ro("description", &Metadata::description)
      .def_ro("graph_name", &Metadata::graph_name)
      .def_ro("graph_description", &Metadata::graph_description)
      .def_ro("version", &Metadata::version)
      .def_ro("custom_metadata_map", &Metadata::properties);

  nb::class_<Model>(module, "Model")
      .def_prop_ro("inputs", &Model::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Model::outputs, nb::rv_policy::copy)
      .def_prop_ro("metadata", &Model::metadata, nb::rv_policy::copy)
      .def_prop_ro("stored_inputs", &Model::stored_inputs)
      .def(
          "save", [](const Model& model, const std::filesystem::path& file) { unlocked([&] { save(model, file); }); },
          "file"_a)
      .def("__reduce__", [](nb::handle self) { return nb::module_::import_("twinrun.loading").attr("pickled")(self); });
  nb::class_<LoadOptions>(module, "LoadOptions").def("edit", edit);
  module.def("load_options", load_options, "overridden_initializers"_a = std::vector<std::string>(),
             "independent_dims"_a = false, "map_weights"_a = false, "reloadable"_a = false);
  module.def("reload", [](const Model& model, const LoadOptions& options) {
    return unlocked([&] { return model.reload(options); });
  });
  module.def("load_file", load_file);
  module.def("load_bytes", load_bytes);
}

}  // namespace

std::vector<size_t> positions_of(const Names& names, const std::vector<Port>& outputs) {
  std::vector<size_t> positions;
  for (const std::string& name : names.value_or(std::vector<std::string>())) {
    const auto found = std::ranges::find(outputs, name, &Port::name);
    if (found == outputs.end()) throw UsageError("the model has no output '" + name + "'");
    positions.push_back(found - outputs.begin());
  }
  if (!positions.empty()) return positions;
  for (size_t i = 0; i < outputs.size(); ++i) positions.push_back(i);
  return positions;
}

nb::list to_python(const std::vector<Value>& outputs, const std::vector<size_t>& positions) {
  nb::list results;
  for (const size_t position : positions) results.append(to_python(outputs[position]));
  return results;
}

void bind_sessions(nb::module_& module) {
  bind_model(module);

  nb::class_<SessionOptions>(module, "SessionOptions");  // NOLINT(bugprone-unused-raii): it registers the type.
  module.def("session_options", session_options, "backend"_a, "threads"_a, "fallback"_a, "disabled_rewrites"_a,
             "kernels"_a, "seed"_a, "precision"_a, "config"_a.none(), "backend_options"_a, "max_memory"_a, "timeout"_a,
             "reproducible"_a);

  nb::class_<RunOptions>(module, "RunOptions")
      .def(
          "__init__", [](RunOptions* self, double timeout) { new (self) RunOptions{.timeout = timeout}; },
          "timeout"_a = 0.0)
      .def_ro("timeout", &RunOptions::timeout)
      .def_prop_rw(
          "terminate", [](const RunOptions& options) { return options.terminate.load(); },
          [](RunOptions& options, bool terminate) { options.terminate = terminate; });

  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def_prop_ro("shape", [](const DeviceTensor& tensor) { return nb::tuple(nb::cast(tensor.shape())); })
      .def("numpy", [](const DeviceTensor& tensor) { return to_python(unlocked([&] { return tensor.to_host(); })); });

  bind_session<Session>(module, "Session")
      .def("to_device",
           [](const Session& session, nb::handle array) {
             const Value value = to_value(array, {.name = "array"});
             return unlocked([&] { return session.to_device(value.tensor()); });
           })
      .def("run_bound", run_bound, "input_feed"_a, "inputs"_a, "outputs"_a, "run_options"_a.none())
      .def("run", run, "output_names"_a.none(), "input_feed"_a, "run_options"_a.none(), "buffers"_a.none() = nb::none())
      .def("release_memory", &Session::release_memory)
      .def("run_timed", run_with_times, "output_names"_a.none(), "input_feed"_a, "run_options"_a.none(),
           "buffers"_a.none())
      .def("save_inputs", [](const Session& session, nb::handle feed, const std::filesystem::path& folder) {
        const Inputs inputs = to_inputs(feed, session.inputs());
        unlocked([&] { save_inputs(session.inputs(), inputs, folder); });
      });
  // The Python object gives up its model, so that the weights are freed as they are packed.
  module.def("compile", [](Model& model, const SessionOptions& options, bool takes_model) {
    Model own = takes_model ? std::move(model) : model;
    return unlocked([&] { return Session(std::move(own), options); });
  });

  bind_session<StatefulSession>(module, "StatefulSession")
      .def("run", run_with_state, "output_names"_a.none(), "input_feed"_a, "run_options"_a.none())
      .def("copy", [](const StatefulSession& session) { return session; })
      .def("reset", &StatefulSession::reset)
      .def("state",
           [](const StatefulSession& session, std::string_view input) { return to_python(session.state(input)); })
      .def("set_state", [](StatefulSession& session, const std::string& input, nb::handle value) {
        session.set_state(input, to_value(value, {.name = input}).tensor());
      });
  module.def("compile_stateful",
             [](Model& model, const Bindings& bindings, const SessionOptions& options, bool takes_model) {
               Model own = takes_model ? std::move(model) : model;
               return unlocked([&] { return StatefulSession(std::move(own), bindings, options); });
             });

  module.def("load_plugin", load_plugin);
  module.def("backends", [](const BackendOptions& options) {
    nb::list found;
    for (const auto& [name, available, description, details] : backends(options))
      found.append(nb::make_tuple(name, available, description, details));
    return found;
  });
}

}  // namespace twinrun::python
