#include <cstring>
#include <iostream>

#include "tools/cli/commands/commands.h"
#include "tools/cli/completion.h"
#include "tools/cli/output.h"
#include "tools/cli/suggestion.h"
#include "twinrun/command.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

constexpr const char* kNoProgram = "exec needs -- and then a COMMAND, as in: twinrun exec -- python app.py";

Vocabulary vocabulary_of(const CLI::App& app) {
  Vocabulary words;
  for (const CLI::App* command : app.get_subcommands({})) {
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames()) words[command->get_name()].push_back("--" + name);
    }
  }
  return words;
}

void add_completion_command(CLI::App& app, std::string& shell) {
  CLI::App& completion = *app.add_subcommand("completion", "Print a script that makes a shell complete this command");
  completion.footer("Example:\n  source <(twinrun completion bash)");
  completion.add_option("SHELL", shell, "bash, zsh or fish")->required()->type_name("");
}

int parse_and_run(int argc, const char* const* argv) {
  // A program's arguments pass untouched; CLI11 would take [a,b] for a list.
  const bool is_exec = argc > 1 && argv[1] == std::string_view("exec");
  const char *const *end = argv + argc, *const *own_end = is_exec ? std::find(argv, end, std::string_view("--")) : end;
  const std::span program(own_end != end ? own_end + 1 : end, end);

  CLI::App app("Runs ONNX models fast, and shows that the answer is right.", "twinrun");
  app.set_version_flag("--version", "twinrun " TWINRUN_VERSION);
  app.require_subcommand(0, 1);
  app.footer(
      "Exit status: 0 fine, 1 results differ or a test failed, 2 bad usage or a bad file.\n\nExample:\n  twinrun "
      "verify model.onnx");
  Commands commands(app);
  add_exec_command(commands, program);
  for (const auto add :
       {add_run_command, add_verify_command, add_reduce_command, add_fuzz_command, add_test_command, add_bench_command,
        add_tune_command, add_inspect_command, add_convert_command, add_bench_op_command})
    add(commands);
  std::string shell;
  add_completion_command(app, shell);
  add_backends_command(commands);

  try {
    app.parse(static_cast<int>(own_end - argv), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError&) {
    if (is_exec && program.empty()) throw UsageError(kNoProgram);
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name();
    throw UsageError(unexpected_argument(app.remaining(/*recurse=*/true).at(0), command, vocabulary_of(app)));
  }
  if (app.got_subcommand("completion")) {
    std::cout << completion_script(shell, vocabulary_of(app));
    return kFine;
  }
  if (!commands.chosen) {
    std::cerr << app.help();
    return kBadUsage;
  }
  if (is_exec && program.empty()) throw UsageError(kNoProgram);
  return commands.chosen();
}

}  // namespace
}  // namespace twinrun::cli

int twinrun::run_command_line(int argc, const char* const* argv) noexcept {
  using namespace cli;
  try {
    const int status = parse_and_run(argc, argv);
    if (std::fflush(stdout) != 0) throw FileError(message("cannot write the report: {}", std::strerror(errno)));
    return status;
  } catch (const std::exception& error) {
    print_error(error, /*as_json=*/std::find(argv, argv + argc, std::string_view("--json")) != argv + argc);
    return kBadUsage;
  }
}
