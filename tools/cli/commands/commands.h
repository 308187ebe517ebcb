// How a command joins the command line. CLI11 is slow to compile, so only this folder includes it.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <span>

#include "tools/cli/option_values.h"
#include "tools/cli/options.h"
#include "tools/generation/generation.h"

namespace twinrun::cli {

struct CommandHelp {
  std::string name, summary;
  /// What follows the name.
  std::string example;
};

class Commands {
 public:
  explicit Commands(CLI::App& app) : app_(app) {}

  /// Returns the command's parser, for the caller to add options to, and what it parses into.
  template <class Own>
  std::pair<CLI::App&, Own&> add(const CommandHelp& help, ExitStatus (*command)(Own&)) {
    const auto options = std::make_shared<Own>();
    CLI::App& app = *app_.add_subcommand(help.name, help.summary);
    app.footer("Example:\n  twinrun " + help.name + " " + help.example);
    app.add_flag("--json", options->json, "Print one JSON document");
    app.callback([this, options, command] {
      chosen = [options, command] {
        const LimitScope scope(options->limits);
        return command(*options);
      };
    });
    return {app, *options};
  }

  /// Set by parsing.
  std::function<ExitStatus()> chosen;

 private:
  CLI::App& app_;
};

/// `program` is what follows "--".
void add_exec_command(Commands& commands, std::span<const char* const> program);
void add_run_command(Commands& commands);
void add_verify_command(Commands& commands);
void add_reduce_command(Commands& commands);
void add_fuzz_command(Commands& commands);
void add_test_command(Commands& commands);
void add_bench_command(Commands& commands);
void add_tune_command(Commands& commands);
void add_inspect_command(Commands& commands);
void add_convert_command(Commands& commands);
void add_bench_op_command(Commands& commands);
void add_backends_command(Commands& commands);

/// A repeatable option, each of whose values goes to `take`.
void add_repeated(CLI::App& app, const std::string& name, const std::string& form, const std::string& help,
                  std::function<void(const std::string&)> take);
/// A check that the help does not show.
template <class Number>
CLI::Validator between(Number least, Number most) {
  return CLI::Range(least, most).description("");
}

// The groups of options that commands share.

inline constexpr const char* kModelOrCase = "An ONNX or nGraph file, or a folder in ONNX's test layout";
void add_model_argument(CLI::App& app, Options& o, const char* help = "An ONNX or nGraph file");
void add_plugin_options(CLI::App& app, Options& o);
void add_plan_options(CLI::App& app, Options& o);
void add_limit_options(CLI::App& app, Options& o);
/// Limits, the plan and the inputs. `takes_lists`: whether --shape and --dim may list several values, for one run each.
void add_running_options(CLI::App& app, Options& o, bool takes_lists);
/// With `by_output`, NAME=X sets the tolerance of one output.
void add_tolerance_options(CLI::App& app, ToleranceOverride& tolerance,
                           std::map<std::string, ToleranceOverride>* by_output = nullptr);
void add_generation_options(CLI::App& app, GenerationLengths& lengths);
/// --generate alone starts from a prompt of one token.
void complete_lengths(GenerationLengths& lengths);
void add_comparison_options(CLI::App& app, ComparisonOptions& o);

}  // namespace twinrun::cli
