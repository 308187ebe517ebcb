// Parses the command line. This is the one file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <cstring>
#include <iostream>

#include "tools/cli/completion.h"
#include "tools/cli/option_values.h"
#include "tools/cli/options.h"
#include "tools/cli/output.h"
#include "tools/cli/output_files.h"
#include "tools/cli/suggestion.h"
#include "twinrun/command.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

using Command = ExitStatus (*)(const Options&);

constexpr const char* kNoProgram = "exec needs -- and then a COMMAND, as in: twinrun exec -- python app.py";

/// A repeatable option, each of whose values goes to `take`.
void add_repeated(CLI::App& app, const std::string& name, const std::string& form, const std::string& help,
                  std::function<void(const std::string&)> take) {
  const auto take_all = [take = std::move(take)](const std::vector<std::string>& values) {
    for (const std::string& value : values) take(value);
  };
  app.add_option_function<std::vector<std::string>>(name, take_all, help)->type_name(form)->allow_extra_args(false);
}

/// As with --rtol, a later setting replaces an earlier one.
template <class Settings, class Setting>
void set(Settings& settings, const Setting& setting) {
  settings.insert_or_assign(setting.first, setting.second);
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
      ->check(CLI::Range(1, 1024).description(""));
  add_repeated(app, "--precision", "f32|bf16", "The type of the arithmetic; it is never lowered unasked",
               [&o](const std::string& text) { o.session.precision = parse_precision(text); });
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
      ->check(CLI::Range(0.0, 1e9).description(""))
      ->type_name("SECONDS");
}

/// `takes_lists`: whether --shape and --dim may list several values, for one run each.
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

/// `per_output`: whether NAME=X sets the tolerance of one output.
void add_tolerance_options(CLI::App& app, Options& o, bool per_output = false) {
  app.option_defaults()->group("Tolerance");
  const auto add = [&](const char* name, const char* help, std::optional<double> ToleranceOverride::* part) {
    add_repeated(app, name, per_output ? "[OUTPUT=]X" : "X", help, [=, &o](const std::string& text) {
      const size_t at = per_output ? text.rfind('=') : std::string::npos;
      ToleranceOverride& tolerance = at == std::string::npos ? o.tolerance : o.output_tolerances[text.substr(0, at)];
      tolerance.*part = parse_tolerance(name, text.substr(at + 1));
    });
  };
  add("--rtol", "Relative", &ToleranceOverride::rtol);
  add("--atol", "Absolute", &ToleranceOverride::atol);
}

/// Those that `verify` and `reduce` share.
void add_comparison_options(CLI::App& app, Options& o) {
  app.add_option("--reference", o.reference, "The backend that is taken to be right")->type_name("NAME");
  app.add_option("--seeds", o.seeds, "Try this many generated input sets, from --seed on")
      ->check(CLI::Range(1, 1'000'000).description(""));
  add_tolerance_options(app, o, /*per_output=*/true);
}

void add_verify_options(CLI::App& app, Options& o) {
  app.add_flag("--steps", o.steps, "Show each step of the plan, with its errors and sensitivity");
  app.add_flag_callback(
      "--no-blame", [&o] { o.blame = false; }, "Name a wrong step, but look for no cause or workaround");
  app.add_option("--html", o.html, "Write a page with every step's error and time")->type_name("FILE");
  app.add_option("--csv", o.csv, "Write a line for every step")->type_name("FILE");
  app.add_option("--junit", o.junit, "Write JUnit XML")->type_name("FILE");
  add_comparison_options(app, o);
}

void add_fuzz_options(CLI::App& app, Options& o) {
  const auto from = [](int64_t least) { return CLI::Range(least, int64_t{1} << 60).description(""); };
  app.add_option("--count", o.fuzz.count, "How many graphs; default: 1000")->check(from(1));
  app.add_option("--first", o.fuzz.first, "The number of the first graph, to repeat one")->check(from(0));
  app.add_option("--reference", o.reference, "Compare with a backend that reads ONNX itself: onnxruntime")
      ->type_name("NAME");
  app.add_option("--seconds", o.fuzz.seconds, "Stop early after this long")
      ->check(CLI::Range(0.0, 1e9).description(""));
  app.add_option("--output-dir", o.output_dir, "Where mismatches are saved, reduced; default: fuzz-mismatches")
      ->type_name("DIR");
  add_plan_options(app, o);
}

void add_bench_options(CLI::App& app, Options& o) {
  app.add_option("MODEL", o.paths, "Model files")->type_name("");
  app.add_flag("--zoo", o.bench.zoo, "Time the zoo's models");
  add_repeated(app, "--filter", "TEXT", "Only the zoo's models whose name or format holds this",
               [&o](const std::string& text) {
                 o.bench.zoo = true;
                 o.bench.filters.push_back(text);
               });
  app.add_option("--zoo-dir", o.bench.zoo_dir, "Where the zoo's files are; default: the cache")->type_name("DIR");
  app.add_option("--runs", o.runs, "Default: as many as fit in a second")
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  app.add_option("--concurrency", o.bench.concurrency, "Threads that call one session at once")
      ->check(CLI::Range(1, 1024).description(""));
  app.add_flag("--verify", o.bench.verify, "Check the outputs against the interpreter too");
  app.add_flag("--profile", o.profile, "Time each step and operator too");
  app.add_option("--baseline", o.bench.baseline, "Fail if slower than this saved --json report")->type_name("FILE");
  app.add_option("--csv", o.csv, "Write the results as CSV")->type_name("FILE");
  app.add_option("--html", o.html, "Write a page with every step's time")->type_name("FILE");
  app.add_option("--trace", o.bench.trace, "Write a trace that Perfetto opens")->type_name("FILE");
  add_tolerance_options(app, o);
}

void add_bench_op_options(CLI::App& app, Options& o) {
  const auto add_list = [&](const char* name, const char* form, std::vector<std::string>& list, const char* help) {
    add_repeated(app, name, form, help, [&list](const std::string& text) { list.push_back(text); });
  };
  app.add_option("OP", o.op.name, "An ONNX operator, or domain::Name")->required()->type_name("");
  app.add_option("--shapes", o.op.shapes, "One for each input; one may be scalar, or none")->type_name("64x32,32x16");
  add_list("--attr", "K=V", o.op.attributes, "A number, a list of numbers, a type or a string");
  app.add_option("--outputs", o.op.outputs, "How many")->check(CLI::Range(1, 1'000'000).description(""));
  app.add_option("--algorithm", o.op.algorithm, "Time this one alone")->type_name("NAME");
  app.add_option("--runs", o.runs, "Default: as many as fit in 0.2 s")
      ->check(CLI::Range(1, 1'000'000'000).description(""));
  app.add_flag("--cold", o.op.cold, "Flush the caches before each run");
  app.option_defaults()->group("Inputs (N counts them from 0)");
  add_list("--dtype", "[N=]T", o.op.dtypes, "Default: float32, for every input that may have it");
  add_list("--layout", "[N=]LAYOUT", o.op.layouts, "plain or channels-last; N defaults to 0");
  add_list("--constant", "N", o.op.constants, "Store the input in the model, as weights are");
  add_list("--values", "N=1,2,3", o.op.values, "A constant with these elements");
  add_list("--range", "N=LO:HI", o.op.ranges, "Draw uniform values");
  add_list("--normal", "N=MEAN:SD", o.op.normals, "Draw normal values");
  add_tolerance_options(app, o);
  add_plan_options(app, o);
}

void add_exec_options(CLI::App& app, Options& o) {
  // Standard output is the program's.
  app.remove_option(app.get_option("--json"));
  app.usage("Usage: twinrun exec [OPTIONS] -- COMMAND...");
  app.add_flag("--verify", o.exec.verify, "Check each model's first run, and give the verdicts at the end");
  app.add_option("--report", o.exec.report, "Write the models, their runs and their verdicts as JSON")
      ->type_name("FILE");
  app.add_option("--record", o.exec.record, "Save each model with its real inputs, for verify, bench and tune")
      ->type_name("DIR");
  add_plan_options(app, o);
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "twinrun " TWINRUN_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer(
        "Exit status: 0 fine, 1 results differ or a test failed, 2 bad usage or a bad file.\n\nExample:\n  twinrun "
        "verify model.onnx");
    Options& o = options_;

    add_exec_options(add("exec", exec_command, "Run a Python program with Twinrun in ONNX Runtime's place",
                         "--verify -- python app.py"),
                     o);

    CLI::App& run = add("run", run_command, "Run a model once", "model.onnx --input x=image.npy --output-dir out");
    add_model(run);
    run.add_option("--output-dir", o.output_dir, "Write output_N.npy here")->type_name("DIR");
    add_repeated(run, "--dump", "PATTERN", "Also save the values, or nodes' outputs, of these names; * is any text",
                 [&o](const std::string& text) { o.dumps.push_back(text); });

    CLI::App& verify =
        add("verify", verify_command, "Compare a backend with the interpreter", "model.onnx --dim batch=4 --seed 1");
    add_model(verify, "An ONNX or nGraph file, or a folder in ONNX's test layout");
    add_verify_options(verify, o);

    CLI::App& reduce =
        add("reduce", reduce_command, "Shrink a mismatch to a test case of a few nodes", "model.onnx --output-dir bug");
    add_model(reduce, "An ONNX or nGraph file, or a folder in ONNX's test layout");
    reduce.add_option("--output-dir", o.output_dir, "Write the case here")->required()->type_name("DIR");
    add_comparison_options(reduce, o);

    add_fuzz_options(add("fuzz", fuzz_command, "Verify a backend on random graphs", "--seed 1 --count 5000"), o);

    CLI::App& test = add("test", test_command, "Run folders in ONNX's test layout against their stored outputs",
                         "cases/ --backend interpreter");
    test.add_option("DIR", o.paths, "Searched recursively")->required()->type_name("");
    add_tolerance_options(test, o);
    add_plan_options(test, o);

    CLI::App& bench = add("bench", bench_command, "Time models; repeat --backend to compare backends",
                          "model.onnx --threads 2 --profile");
    add_bench_options(bench, o);

    CLI::App& tune = add("tune", tune_command, "Pick each layer's precision under a budget of error",
                         "model.onnx --input-dir samples --max-error 0.02 --output model.tuned.json");
    add_model(tune, "An ONNX or nGraph file, or a folder in ONNX's test layout");
    tune.add_option("--max-error", o.max_error, "The relative RMS error that each output may have")
        ->required()
        ->type_name("E");
    tune.add_option("--output", o.output_file, "Write the settings here, for --config")->required()->type_name("FILE");

    CLI::App& inspect =
        add("inspect", inspect_command, "Show a model's inputs, outputs, operators and cost", "model.onnx --plan");
    add_model(inspect);
    inspect.add_flag("--plan", o.plan, "Show which backend and kernel runs each node");

    CLI::App& convert = add("convert", convert_command, "Write a model as .onnx, .json, .onnxtxt or .textproto",
                            "model.json model.onnx");
    convert.add_option("FILES", o.paths, "IN, then OUT")->required()->expected(2)->type_name("");
    convert
        .add_option("--external-above", o.external_above, "Keep a larger model's weights in OUT.data; default: 2 GiB")
        ->transform(CLI::AsSizeValue(false).description(""))
        ->type_name("SIZE");
    add_bench_op_options(add("bench-op", bench_op_command, "Time and check each algorithm of one operator",
                             "MatMul --shapes 64x32,32x16 --constant 1"),
                         o);

    for (CLI::App* command : {&run, &verify, &reduce, &test, &bench, &tune, &inspect, &convert})
      add_limit_options(*command, o);
    CLI::App& completion =
        *app_.add_subcommand("completion", "Print a script that makes a shell complete this command");
    completion.footer("Example:\n  source <(twinrun completion bash)");
    completion.add_option("SHELL", shell_, "bash, zsh or fish")->required()->type_name("");
    add_plugin_options(add("backends", backends_command, "List the backends and what they run on", "--json"), o);
    for (CLI::App* command : {&run, &verify, &reduce, &bench, &tune, &inspect}) {
      add_plan_options(*command, o);
      command->add_flag("--map-weights", o.load.map_weights,
                        "Map external data, to share it between processes; it must not change meanwhile");
      add_input_options(*command, o, /*takes_lists=*/command != &run && command != &inspect);
    }
  }

  int run(int argc, const char* const* argv) {
    // A program's arguments pass untouched; CLI11 would take [a,b] for a list.
    const bool is_exec = argc > 1 && argv[1] == std::string_view("exec");
    const char* const* own_end = is_exec ? std::find(argv, argv + argc, std::string_view("--")) : argv + argc;
    if (own_end != argv + argc) options_.exec.command.assign(own_end + 1, argv + argc);
    try {
      app_.parse(static_cast<int>(own_end - argv), argv);
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ExtrasError&) {
      if (is_exec && options_.exec.command.empty()) throw UsageError(kNoProgram);
      const std::string command = app_.get_subcommands().empty() ? "" : app_.get_subcommands()[0]->get_name();
      throw UsageError(unexpected_argument(app_.remaining(/*recurse=*/true).at(0), command, vocabulary()));
    }
    if (app_.got_subcommand("completion")) {
      std::cout << completion_script(shell_, vocabulary());
      return kFine;
    }
    if (command_ == nullptr) {
      std::cerr << app_.help();
      return kBadUsage;
    }
    if (is_exec && options_.exec.command.empty()) throw UsageError(kNoProgram);
    const LimitScope scope(options_.limits);
    check_output_files(options_);
    // These two open their backends in other processes.
    if (command_ != fuzz_command && command_ != exec_command)
      complete(options_, /*allows_several_backends=*/command_ == bench_command);
    return command_(options_);
  }

 private:
  CLI::App& add(const std::string& name, Command command, const std::string& help, const std::string& example) {
    CLI::App& app = *app_.add_subcommand(name, help);
    app.footer("Example:\n  twinrun " + name + " " + example);
    app.add_flag("--json", options_.json, "Print one JSON document");
    app.callback([this, command] { command_ = command; });
    return app;
  }

  Vocabulary vocabulary() const {
    Vocabulary words;
    for (const CLI::App* command : app_.get_subcommands({})) {
      for (const CLI::Option* option : command->get_options()) {
        for (const std::string& name : option->get_lnames()) words[command->get_name()].push_back("--" + name);
      }
    }
    return words;
  }

  void add_model(CLI::App& app, const char* help = "An ONNX or nGraph file") {
    app.add_option_function<std::string>(
           "MODEL", [this](const std::string& path) { options_.paths = {path}; }, help)
        ->required()
        ->type_name("");
  }

  CLI::App app_{"Runs ONNX models fast, and shows that the answer is right.", "twinrun"};
  Options options_;
  std::string shell_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace twinrun::cli

int twinrun::run_command_line(int argc, const char* const* argv) noexcept {
  using namespace cli;
  try {
    const int status = Parser().run(argc, argv);
    if (std::fflush(stdout) != 0) throw FileError(message("cannot write the report: {}", std::strerror(errno)));
    return status;
  } catch (const std::exception& error) {
    print_error(error, /*as_json=*/std::find(argv, argv + argc, std::string_view("--json")) != argv + argc);
    return kBadUsage;
  }
}
