// Verifying and tuning. Results leave as plain data, which Python can pickle.
#include <nanobind/stl/pair.h>

#include "unlocked.h"

namespace twinrun::python {
namespace {

using namespace nb::literals;

/// The report as JSON, as text and as a page.
nb::tuple forms_of(const Verification& verification, const VerifyOptions& options) {
  const std::string title = options.session.backend + " against " + options.reference;
  return nb::make_tuple(json_report(verification), text_report(verification, options),
                        html_report(title, verification));
}

VerifyOptions verify_options(SessionOptions session, std::string reference, std::optional<double> rtol,
                             std::optional<double> atol, bool steps) {
  return {.session = std::move(session), .reference = std::move(reference), .tolerance = {rtol, atol}, .steps = steps};
}

nb::dict generated(const Model& model, nb::handle feed, std::map<std::string, Shape> shapes,
                   std::map<std::string, int64_t> dims, const std::map<std::string, std::pair<double, double>>& ranges,
                   uint64_t seed) {
  GenerateOptions options{.shapes = std::move(shapes), .dims = std::move(dims), .seed = seed};
  for (const auto& [name, range] : ranges) options.ranges[name] = {range.first, range.second};
  const Inputs given = to_inputs(feed, model.inputs());
  nb::dict made;
  for (const auto& [name, value] : generate_inputs(model, given, options)) {
    if (!given.contains(name)) made[nb::cast(name)] = to_python(value);
  }
  return made;
}

nb::dict tuned(const Model& model, const nb::list& feeds, const std::filesystem::path& file, double max_error,
               const SessionOptions& session, const std::string& model_name) {
  std::vector<Inputs> samples;
  for (const nb::handle feed : feeds) samples.push_back(to_inputs(feed, model.inputs()));
  const Tuning tuning = unlocked([&] { return tune(model, samples, file, {max_error, session, model_name}); });
  nb::list layers;
  for (const TunedLayer& layer : tuning.layers)
    layers.append(nb::make_tuple(layer.name, layer.op, layer.precision, layer.reason));
  nb::dict result;
  result["ok"] = tuning.ok;
  result["speedup"] = tuning.speedup;
  result["relative_rms_error"] = tuning.relative_rms_error;
  result["layers"] = layers;
  result["notices"] = tuning.notices;
  return result;
}

/// Compiled once, for many sets of inputs.
struct Checker {
  std::vector<Port> ports;
  VerifyOptions options;
  Verifier verifier;
};

/// A run whose values stay as they were made, so that they can be verified to the bit.
struct KeptRun {
  KeptRun(const Session& session, const Names& names, nb::handle feed, const RunOptions* options, nb::handle arrays)
      : positions(positions_of(names, session.outputs())),
        inputs(to_inputs(feed, session.inputs())),
        buffers(to_buffers(arrays)),
        outputs(unlocked([&] { return session.run(inputs, buffers); }, options)) {}

  std::vector<size_t> positions;
  Inputs inputs;
  OutputBuffers buffers;
  std::vector<Value> outputs;
};

}  // namespace

void bind_tools(nb::module_& module) {
  nb::class_<VerifyOptions>(module, "VerifyOptions");  // NOLINT(bugprone-unused-raii): it registers the type.
  module.def("verify_options", verify_options, "session"_a, "reference"_a, "rtol"_a.none(), "atol"_a.none(), "steps"_a);
  module.def("verify", [](const Model& model, nb::handle feed, const VerifyOptions& options) {
    const Inputs inputs = to_inputs(feed, model.inputs());
    return forms_of(unlocked([&] { return verify(model, inputs, options); }), options);
  });

  nb::class_<Checker>(module, "Verifier")
      .def("__init__",
           [](Checker* self, const Model& model, const VerifyOptions& options) {
             new (self) Checker{model.inputs(), options, unlocked([&] { return Verifier(model, options); })};
           })
      .def("run", [](const Checker& checker, nb::handle feed) {
        const Inputs inputs = to_inputs(feed, checker.ports);
        return forms_of(unlocked([&] { return checker.verifier.run(inputs); }), checker.options);
      });

  nb::class_<KeptRun>(module, "KeptRun")
      .def(nb::init<const Session&, const Names&, nb::handle, const RunOptions*, nb::handle>(), "session"_a,
           "output_names"_a.none(), "input_feed"_a, "run_options"_a.none(), "buffers"_a.none())
      .def("outputs", [](const KeptRun& run) { return to_python(run.outputs, run.positions); })
      .def("verify", [](const KeptRun& run, const Model& model, const VerifyOptions& options) {
        return forms_of(unlocked([&] { return verify_run(model, run.inputs, run.outputs, options); }), options);
      });

  module.def("verify_stateful_run",
             [](const Model& model, StatefulSession& session, nb::handle feed, const VerifyOptions& options) {
               const Inputs inputs = to_inputs(feed, session.inputs());
               const VerifiedRun run = unlocked([&] { return verify_run(model, session, inputs, options); });
               return nb::make_tuple(to_python(run.outputs, positions_of({}, session.outputs())),
                                     forms_of(run.verification, options));
             });

  module.def("generate_inputs", generated);
  module.def("tune", tuned);
}

}  // namespace twinrun::python
