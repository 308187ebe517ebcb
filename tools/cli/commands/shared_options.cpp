#include "tools/cli/commands/commands.h"

namespace twinrun::cli {
namespace {

/// As with --rtol, a later setting replaces an earlier one.
template <class Settings, class Setting>
void set(Settings& settings, const Setting& setting) {
  settings.insert_or_assign(setting.first, setting.second);
}

void add_input_options(CLI::App& app, Options& o, bool takes_lists) {
  const auto add_sizes = [&](const char* name, const char* form, const std::string& help, auto take) {
    add_repeated(app, name, form, takes_lists ? help + "; a,b gives one run each" : help,
                 [&o, takes_lists, take](const std::string& text) {
                   const std::vector<std::string> entries = takes_lists ? list_entries(text) : std::vector{text};
                   o.further_inputs.resize(std::max(o.further_inputs.size(), entries.size() - 1));
                   for (size_t i = 0; i < entries.size(); ++i)
                     take(i == 0 ? o.inputs : o.further_inputs[i - 1], entries[i]);
                 });
  };
  app.option_defaults()->group("Inputs (any that is not given is generated)");
  add_repeated(app, "--input", "NAME=FILE", "A .npy, .npz or ONNX .pb file; a .npz alone gives inputs by name",
               [&o](const std::string& text) {
                 for (const auto& file : parse_input(text)) set(o.inputs.files, file);
               });
  app.add_option("--input-dir", o.inputs.folder,
                 "Holds NAME or input_N as .npy or .pb, or a .npz; for verify and tune, or folders of them")
      ->type_name("DIR");
  add_sizes("--shape", "NAME=1x128", "The shape of a generated input",
            [](InputSources& inputs, const std::string& text) { set(inputs.shapes, parse_shape(text)); });
  add_sizes("--dim", "SYMBOL=N", "The size of a named dimension; default: one that the model accepts",
            [](InputSources& inputs, const std::string& text) { set(inputs.dims, parse_dim(text)); });
  add_repeated(app, "--range", "NAME=LO:HI", "The values of a generated input",
               [&o](const std::string& text) { set(o.inputs.ranges, parse_range(text)); });
  app.add_flag("--independent-dims", o.load.independent_dims, "Let input dimensions of one name differ in size");
}

}  // namespace

void add_repeated(CLI::App& app, const std::string& name, const std::string& form, const std::string& help,
                  std::function<void(const std::string&)> take) {
  const auto take_all = [take = std::move(take)](const std::vector<std::string>& values) {
    for (const std::string& value : values) take(value);
  };
  app.add_option_function<std::vector<std::string>>(name, take_all, help)->type_name(form)->allow_extra_args(false);
}

void add_model_argument(CLI::App& app, Options& o, const char* help) {
  app.add_option_function<std::string>(
         "MODEL", [&o](const std::string& path) { o.paths = {path}; }, help)
      ->required()
      ->type_name("");
}

void add_plugin_options(CLI::App& app, Options& o) {
  app.option_defaults()->group("Backend");
  add_repeated(app, "--plugin", "FILE", "Load a backend and its operators from a shared library",
               [&o](const std::string& file) { o.plugins.emplace_back(file); });
  add_repeated(app, "--option", "KEY=VALUE", "A setting for a backend, such as opencl.device=1",
               [&o](const std::string& text) { set(o.session.backend_options, parse_assignment("--option", text)); });
}

void add_plan_options(CLI::App& app, Options& o) {
  add_plugin_options(app, o);
  add_repeated(app, "--backend", "NAME",
               "cpu (the default), or another of `twinrun backends`; a,b falls back from a to b",
               [&o](const std::string& name) { o.backends.push_back(name); });
  app.add_option("--threads", o.session.threads, "Default: every core that this process may use")
      ->check(between(1, 1024));
  add_repeated(app, "--precision", "f32|i16|bf16|f16", "The type of the arithmetic; it is never lowered unasked",
               [&o](const std::string& text) { o.session.precision = parse_precision(text); });
  app.add_flag("--reproducible", o.session.reproducible,
               "The same bits on any number of threads, in any batch, on AVX2 and AVX-512");
  app.add_option("--config", o.session.config, "Each layer's precision, from twinrun tune")->type_name("FILE");
  add_repeated(app, "--disable-rewrite", "NAME|all", "Leave out a rewrite of the graph",
               [&o](const std::string& name) { o.session.disabled_rewrites.push_back(name); });
  add_repeated(app, "--kernel", "OP=ALGORITHM", "Force an algorithm, such as MatMul=matmul.openblas",
               [&o](const std::string& text) { set(o.session.kernels, parse_assignment("--kernel", text)); });
  app.add_flag_callback(
      "--no-fallback", [&o] { o.session.fallback = false; }, "Fail rather than run a node on the interpreter");
  app.add_option("--seed", o.session.seed, "For generated inputs and random operators");
}

void add_limit_options(CLI::App& app, Options& o) {
  app.option_defaults()->group("Limits");
  app.add_option("--max-memory", o.limits.max_memory, "For tensors and weights, such as 2GB; default: the machine's")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("SIZE");
  app.add_option("--timeout", o.limits.timeout, "Stop the command after this long")
      ->check(between(0.0, 1e9))
      ->type_name("SECONDS");
}

void add_running_options(CLI::App& app, Options& o, bool takes_lists) {
  add_limit_options(app, o);
  add_plan_options(app, o);
  app.add_flag("--map-weights", o.load.map_weights,
               "Map external data, to share it between processes; it must not change meanwhile");
  add_input_options(app, o, takes_lists);
}

void add_tolerance_options(CLI::App& app, ToleranceOverride& tolerance,
                           std::map<std::string, ToleranceOverride>* by_output) {
  app.option_defaults()->group("Tolerance");
  const auto add = [&](const char* name, const char* help, std::optional<double> ToleranceOverride::* part) {
    add_repeated(app, name, by_output != nullptr ? "[OUTPUT=]X" : "X", help, [=, &tolerance](const std::string& text) {
      const size_t at = by_output != nullptr ? text.rfind('=') : std::string::npos;
      ToleranceOverride& changed = at == std::string::npos ? tolerance : (*by_output)[text.substr(0, at)];
      changed.*part = parse_tolerance(name, text.substr(at + 1));
    });
  };
  add("--rtol", "Relative", &ToleranceOverride::rtol);
  add("--atol", "Absolute", &ToleranceOverride::atol);
}

void add_generation_options(CLI::App& app, GenerationLengths& lengths) {
  constexpr int64_t kMostTokens = 1 << 24;
  app.add_option("--prompt", lengths.prompt, "Give a language model a prompt of this many tokens")
      ->check(between<int64_t>(1, kMostTokens))
      ->type_name("N");
  app.add_option("--generate", lengths.generated, "Then decode this many, one by one, with its KV cache")
      ->check(between<int64_t>(0, kMostTokens))
      ->type_name("N");
}

void complete_lengths(GenerationLengths& lengths) {
  if (lengths.prompt == 0 && lengths.generated > 0) lengths.prompt = 1;
}

void add_comparison_options(CLI::App& app, ComparisonOptions& o) {
  app.add_option("--reference", o.reference, "The backend that is taken to be right")->type_name("NAME");
  app.add_option("--seeds", o.seeds, "Try this many generated input sets, from --seed on")
      ->check(between(1, 1'000'000));
  add_tolerance_options(app, o.tolerance, &o.output_tolerances);
}

}  // namespace twinrun::cli
