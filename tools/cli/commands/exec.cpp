// Runs a program with Twinrun in ONNX Runtime's place. Its processes get their settings in TWINRUN_EXEC.
// python/twinrun/onnxruntime/execution.py and libonnxruntime/api/execution.cpp answer in a temporary folder. They make
// `reached` when they are loaded, and a folder for each model, which holds:
//   loaded/name           the model's name
//   runs-*                for each process, its count of runs, in 64 bits
//   checked/verdict.json  the report of `verify` with its "text", or an "error"
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "api/session_access.h"
#include "backends/plugin_host/library.h"
#include "serializer/files.h"
#include "serializer/staged_file.h"
#include "tools/cli/child.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/launcher.h"
#include "tools/cli/option_values.h"
#include "tools/cli/output.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

struct ExecOptions : Options {
  std::vector<std::string> command;
  bool verify = false;
  std::filesystem::path record, report;

  bool watches_models() const { return verify || !record.empty() || !report.empty(); }
};

namespace fs = std::filesystem;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::absolute(fs::temp_directory_path() / "twinrun-XXXXXX");
    if (mkdtemp(name.data()) == nullptr) throw FileError(message("cannot make '{}': {}", name, std::strerror(errno)));
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

/// A wheel's files lie in the Python package, and a build folder has that below it.
fs::path python_package() {
  const fs::path prefix = plugin_host::installation_prefix();
  return fs::exists(prefix / "python/twinrun") ? prefix / "python/twinrun" : prefix;
}

/// As the keywords of `twinrun.Session`. What is left at its default is the program's to choose.
Json session_settings(const ExecOptions& options) {
  const SessionOptions& session = options.session;
  Json json{{"backend", session.backend},
            {"precision", to_text(arithmetic_of(session.precision))},
            {"fallback", session.fallback},
            {"kernels", session.kernels},
            {"backend_options", session.backend_options}};
  if (session.threads > 0) json["threads"] = session.threads;
  if (session.reproducible) json["reproducible"] = true;
  if (session.seed != 0) json["seed"] = session.seed;
  if (!session.disabled_rewrites.empty()) json["disabled_rewrites"] = session.disabled_rewrites;
  if (!session.config.empty()) json["config"] = fs::absolute(session.config);
  return json;
}

/// Puts the path at the front or at the end of a variable's list.
void add_to_list(const char* variable, const std::string& path, bool comes_first) {
  if (path.find(':') != std::string::npos)
    throw UsageError(message("'{}' cannot be put on {}, since it has a colon", path, variable));
  const char* before = std::getenv(variable);
  const std::string list = before == nullptr || *before == 0 ? path
                           : comes_first                     ? message("{}:{}", path, before)
                                                             : message("{}:{}", before, path);
  setenv(variable, list.c_str(), 1);
}

void reach_native_programs() {
  const fs::path prefix = plugin_host::installation_prefix();
  fs::path preloaded = prefix / TWINRUN_PRELOAD;
  // The loader splits its list at spaces too, but not its search path.
  if (preloaded.native().find(' ') != std::string::npos) {
    add_to_list("LD_LIBRARY_PATH", preloaded.parent_path(), /*comes_first=*/false);
    preloaded = preloaded.filename();
  }
  // A sanitizer's library has to stay first.
  add_to_list("LD_PRELOAD", preloaded, /*comes_first=*/false);
  // Some clients look for the file before they open it.
  for (const char* name : {"ORT_LIB_PATH", "ORT_DYLIB_PATH"}) setenv(name, (prefix / TWINRUN_STAND_IN).c_str(), 1);
}

bool audits_onnxruntime(const std::string& backends) {
  return std::ranges::count(split(lowercase(backends), ','), "onnxruntime") > 0;
}

void set_environment(const ExecOptions& options, const fs::path& folder) {
  const fs::path package = python_package();
  Json settings{{"package", package},
                {"options", session_settings(options)},
                {"plugins", Json::array()},
                {"reached", folder / "reached"},
                {"folder", options.watches_models() ? folder : fs::path()},
                {"verify", options.verify},
                {"record", options.record.empty() ? fs::path() : fs::absolute(options.record)}};
  for (const fs::path& file : options.plugins) settings["plugins"].push_back(fs::absolute(file));
  setenv("TWINRUN_EXEC", settings.dump().c_str(), 1);
  add_to_list("PYTHONPATH", package / "share/twinrun/stand_in", /*comes_first=*/true);
  // That backend has to open the real library.
  if (!audits_onnxruntime(options.session.backend)) reach_native_programs();
}

uint64_t runs_of(const fs::path& model) {
  uint64_t total = 0;
  for (const fs::path& file : fs::directory_iterator(model)) {
    uint64_t runs = 0;
    if (file.filename().string().starts_with("runs-") && size_of_file(file) == sizeof(runs))
      std::memcpy(&runs, read_file(file).bytes.data(), sizeof(runs));
    total += runs;
  }
  return total;
}

/// Its "ok" is null if it was not checked.
Json entry_of(const fs::path& model) {
  const fs::path verdict = model / "checked/verdict.json";
  Json entry{{"model", read_file(model / "loaded/name").text()}, {"runs", runs_of(model)}, {"ok", nullptr}};
  if (fs::exists(verdict)) {
    entry.update(Json::parse(read_file(verdict).text()));
  } else if (fs::exists(verdict.parent_path())) {
    entry.update({{"ok", false}, {"error", "the program ended during the check"}});
  }
  return entry;
}

/// In the order in which they were loaded.
Json models_in(const fs::path& folder) {
  std::vector<std::pair<int64_t, fs::path>> models;
  for (const fs::path& model : fs::directory_iterator(folder)) {
    if (fs::exists(model / "loaded/name")) models.emplace_back(stamp_of(model / "loaded/name").modified_ns, model);
  }
  std::ranges::sort(models);
  Json entries = Json::array();
  for (const auto& [time, model] : models) entries.push_back(entry_of(model));
  return entries;
}

void print_verdict(const Json& entry) {
  const std::string model = entry["model"];
  const int64_t runs = entry["runs"];
  if (entry["ok"].is_null()) return print_notice(message("{}: not checked, since it never ran", model));
  if (entry.contains("error"))
    return print_notice(message("{}: COULD NOT BE CHECKED: {}", model, entry["error"].get<std::string>()));
  if (entry["ok"] == false) {
    print_notice(message("{}: WRONG, in the first of {} runs", model, runs));
    for (const std::string& line : split(entry["text"].get<std::string>(), '\n')) print_notice("  " + line);
    return;
  }
  const Json& steps = entry["steps"];
  print_notice(message("{}: right, in the first of {} runs; {} of {} steps checked", model, runs,
                       std::ranges::count_if(steps, [](const Json& step) { return step["checked"] == true; }),
                       steps.size()));
}

/// The program's own ONNX Runtime is the library for that backend, and only the program can find it.
void check_backends(Options options) {
  std::erase_if(options.backends, audits_onnxruntime);
  complete(options);
}

/// Its status may be any that its program has.
ExitStatus exec_command(ExecOptions& options) {
  check_backends(options);
  if (!options.backends.empty()) options.session.backend = lowercase(options.backends.back());
  if (std::optional<std::vector<std::string>> direct = without_isolating_option(options.command)) {
    options.command = std::move(*direct);
    // The option is there to keep the user's own modules out.
    for (const char* name : {"PYTHONPATH", "PYTHONHOME"}) unsetenv(name);
  }
  if (!options.report.empty()) destination_of(options.report);
  if (!options.record.empty()) fs::create_directories(options.record);
  const TemporaryFolder folder;
  set_environment(options, folder.path());
  const int status = run_child(options.command);

  Json models = models_in(folder.path());
  if (!fs::exists(folder.path() / "reached")) {
    print_notice(message("the program loaded no model, since it never loaded Twinrun: {}",
                         audits_onnxruntime(options.session.backend)
                             ? "this backend reaches only Python programs"
                             : "it may have ONNX Runtime linked in statically"));
  } else if (models.empty() && options.watches_models()) {
    print_notice("the program loaded no model");
  }
  bool is_ok = true;
  for (Json& entry : models) {
    if (options.verify) print_verdict(entry);
    is_ok = is_ok && entry["ok"] != false;
    entry.erase("text");
  }
  if (!options.report.empty()) {
    const Json report{{"ok", is_ok}, {"status", status}, {"models", models}};
    write_file(options.report, {report.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace), "\n"});
  }
  return is_ok ? static_cast<ExitStatus>(status) : kDiffers;
}

}  // namespace

void add_exec_command(Commands& commands, std::span<const char* const> program) {
  const auto [app, o] = commands.add(
      {"exec", "Run a program with Twinrun in ONNX Runtime's place", "--verify -- python app.py"}, exec_command);
  o.command.assign(program.begin(), program.end());
  // Standard output is the program's.
  app.remove_option(app.get_option("--json"));
  app.usage("Usage: twinrun exec [OPTIONS] -- COMMAND...");
  app.add_flag("--verify", o.verify, "Check each model's first run, and give the verdicts at the end");
  app.add_option("--report", o.report, "Write the models, their runs and their verdicts as JSON")->type_name("FILE");
  app.add_option("--record", o.record, "Save each model with its real inputs, for verify, bench and tune")
      ->type_name("DIR");
  add_plan_options(app, o);
}

}  // namespace twinrun::cli
