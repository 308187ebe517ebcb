#include "libonnxruntime/api/execution.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "runtime/core/text.h"
#include "serializer/files.h"
#include "twinrun/error.h"
#include "twinrun/inputs.h"
#include "twinrun/verify.h"

namespace twinrun::c_api {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kMostRecordedRuns = 32;

/// Empty outside `twinrun exec`.
const json& settings() {
  static const json* const parsed = [] {
    const char* text = std::getenv("TWINRUN_EXEC");
    return new json(json::parse(text != nullptr ? text : "{}"));
  }();
  return *parsed;
}

/// True for one caller, of all threads and processes. A process may outlive the command, and so its folder.
bool claim(const fs::path& path) {
  std::error_code gone;
  return fs::create_directory(path, gone);
}

/// One number in a mapped file, which costs a run nothing and is there however the process ends.
uint64_t* tally_of(const fs::path& folder) {
  static std::mutex mutex;
  static auto& tallies = *new std::map<fs::path, uint64_t*>;
  static uint64_t unreported = 0;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = tallies.try_emplace(folder, &unreported);
  std::string name = folder / "runs-XXXXXX";
  if (const int file = is_new ? mkostemp(name.data(), O_CLOEXEC) : -1; file >= 0) {
    void* mapped = mmap(nullptr, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (ftruncate(file, sizeof(uint64_t)) == 0 && mapped != MAP_FAILED) entry->second = static_cast<uint64_t*>(mapped);
    close(file);
  }
  return entry->second;
}

/// The same in every process.
std::string key_of(const ModelSource& source, const ModelEdits& edits) {
  size_t key = 0;
  const auto add = [&](const void* data, size_t size) {
    key = key * 31 + std::hash<std::string_view>()({static_cast<const char*>(data), size});
  };
  const auto add_text = [&](const std::string& text) { add(text.data(), text.size()); };
  add(source.bytes.data(), source.bytes.size());
  if (!source.file.empty()) {
    const FileStamp stamp = stamp_of(source.file);
    add_text(message("{} {} {}", fs::canonical(source.file).native(), stamp.size, stamp.modified_ns));
  }
  add_text(json{edits.dims, edits.denoted_dims}.dump(-1, ' ', false, json::error_handler_t::replace));
  for (const auto& [name, contents] : edits.external_files) add_text(contents);
  for (const auto& [name, tensor] : edits.initializers) {
    add_text(name);
    if (tensor.dtype() != DType::string) add(tensor.data(), tensor.byte_size());
  }
  return fmt::format("{:016x}", key);
}

json verdict_on(const Model& model, const Inputs& inputs, std::span<const Value> outputs,
                const SessionOptions& session) {
  try {
    const VerifyOptions options{.session = session};
    const Verification verification = verify_run(model, inputs, outputs, options);
    json verdict = json::parse(json_report(verification));
    verdict["text"] = text_report(verification, options);
    return verdict;
  } catch (const Error& error) {
    // The program has its answer, and goes on.
    return {{"ok", false}, {"error", error.what()}};
  }
}

}  // namespace

void tell_exec_of_loading() noexcept {
  try {
    if (settings().contains("reached")) claim(settings()["reached"]);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first session will report it.
  }
}

SessionOptions with_options_of_exec(SessionOptions options) {
  static std::once_flag plugins;
  std::call_once(plugins, [] {
    for (const fs::path file : settings().value("plugins", json::array())) load_plugin(file);
  });
  const json given = settings().value("options", json::object());
  const auto take = [&]<class T>(const char* key, T& option) { option = given.value(key, option); };
  take("backend", options.backend);
  take("fallback", options.fallback);
  take("kernels", options.kernels);
  take("backend_options", options.backend_options);
  take("threads", options.threads);
  take("reproducible", options.reproducible);
  take("seed", options.seed);
  take("disabled_rewrites", options.disabled_rewrites);
  take("config", options.config);
  options.precision = precision_named(given.value("precision", "")).value_or(options.precision);
  return options;
}

std::unique_ptr<Watcher> Watcher::of(const ModelSource& source, const ModelEdits& edits, const Model& model) {
  if (settings().value("folder", "").empty()) return nullptr;
  const std::string key = key_of(source, edits), brief = key.substr(0, 8);
  const fs::path name = source.file.empty() ? fs::path("memory-" + brief) : source.file;
  const fs::path folder = settings()["folder"].get<fs::path>() / key;
  claim(folder);
  if (claim(folder / "loaded")) write_file(folder / "loaded/name", {name.native()});
  fs::path recording = settings().value("record", "");
  if (!recording.empty()) {
    std::string stem = name.stem();
    std::ranges::replace_if(stem, [](unsigned char c) { return c > 127 || (std::isalnum(c) == 0 && c != '-'); }, '_');
    recording /= message("{}-{}", stem, brief);
    fs::create_directories(recording);
    if (claim(folder / "saved")) save_model(source, edits, model, recording / "model.onnx");
  }
  return std::make_unique<Watcher>(folder, recording);
}

Watcher::Watcher(fs::path folder, fs::path recording)
    : folder_(std::move(folder)),
      recording_(std::move(recording)),
      may_verify_(settings().value("verify", false)),
      recorded_(recording_.empty() ? kMostRecordedRuns : 0),
      tally_(tally_of(folder_)) {}

bool Watcher::reads_inputs() const { return may_verify_ || recorded_ < kMostRecordedRuns; }

void Watcher::watch(const Run& run, const Session& session, const Model* model, const SessionOptions& options,
                    std::span<const Value> inputs, std::span<const Value> outputs, bool may_record) {
  const bool verifies = may_verify_ && model != nullptr && claim(folder_ / "checked");
  try {
    run();
  } catch (...) {
    if (verifies) fs::remove(folder_ / "checked");
    throw;
  }
  ++std::atomic_ref(*tally_);
  may_verify_ = false;
  if (!verifies && !reads_inputs()) return;
  Inputs named;
  for (size_t i = 0; i < inputs.size(); ++i) named[session.inputs()[i].name] = inputs[i];
  if (verifies) {
    const json verdict = verdict_on(*model, named, outputs, options);
    write_file(folder_ / "checked/verdict.json", {verdict.dump(-1, ' ', false, json::error_handler_t::replace)});
  }
  try {
    if (may_record) record(session, named);
  } catch (const std::runtime_error& error) {
    // The run itself has succeeded.
    recorded_ = kMostRecordedRuns;
    std::fprintf(stderr, "twinrun: the recording ends here: %s\n", error.what());
  }
}

/// A recording adds to the sets that an earlier one has left.
void Watcher::record(const Session& session, const Inputs& inputs) {
  while (recorded_ < kMostRecordedRuns) {
    if (!claim(folder_ / message("recorded-{}", ++recorded_))) continue;
    int number = 0;
    while (!fs::create_directories(recording_ / message("test_data_set_{}", number))) ++number;
    return save_inputs(session.inputs(), inputs, recording_ / message("test_data_set_{}", number));
  }
}

}  // namespace twinrun::c_api
