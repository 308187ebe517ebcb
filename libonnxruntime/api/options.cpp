// The options of sessions and of runs.
#include "libonnxruntime/api/options.h"

#include "libonnxruntime/api/status.h"
#include "libonnxruntime/api/table.h"
#include "libonnxruntime/api/values.h"
#include "twinrun/error.h"

namespace twinrun::c_api {
namespace {

using Options = OrtSessionOptions;

void add_entry(std::map<std::string, std::string>& entries, const std::string& key, const char* value) {
  if (key.empty()) throw UsageError("a configuration entry needs a key");
  entries[key] = value;
}

void add_initializer(Options& options, const char* name, const OrtValue& given) {
  if (!options.edits.initializers.emplace(name, given.value.tensor()).second)
    throw UsageError(message("the initializer '{}' has been added already", name));
}

void serve_entries(Table& api) {
  serve(api.AddSessionConfigEntry,
        [](Options* options, const char* key, const char* value) { add_entry(options->entries, key, value); });
  serve(api.HasSessionConfigEntry, [](const Options* options, const char* key, int* out) {
    *out = static_cast<int>(options->entries.contains(key));
  });
  serve(api.GetSessionConfigEntry, [](const Options* options, const char* key, char* text, size_t* size) {
    const auto found = options->entries.find(key);
    if (found == options->entries.end()) throw UsageError(message("the options have no entry '{}'", key));
    const size_t room = std::exchange(*size, found->second.size() + 1);
    if (text == nullptr) return;
    if (room < *size)
      throw UsageError(message("the entry '{}' has {} bytes, but there is room for {}", key, *size, room));
    std::copy_n(found->second.c_str(), *size, text);
  });
}

void serve_edits(Table& api) {
  serve(api.AddFreeDimensionOverride,
        [](Options* options, const char* denotation, int64_t size) { options->edits.denoted_dims[denotation] = size; });
  serve(api.AddFreeDimensionOverrideByName,
        [](Options* options, const char* symbol, int64_t size) { options->edits.dims[symbol] = size; });
  serve(api.AddInitializer, [](Options* options, const char* name, const OrtValue* given) {
    add_initializer(*options, name, required(given));
  });
  serve(api.AddExternalInitializers,
        [](Options* options, const char* const* names, const OrtValue* const* given, size_t count) {
          for (size_t i = 0; i < count; ++i) add_initializer(*options, names[i], required(given[i]));
        });
  serve(api.AddExternalInitializersFromFilesInMemory,
        [](Options* options, const char* const* names, char* const* contents, const size_t* sizes, size_t count) {
          for (size_t i = 0; i < count; ++i) options->edits.external_files[names[i]].assign(contents[i], sizes[i]);
        });
}

void serve_session_options(Table& api) {
  serve(api.CreateSessionOptions, [](Options** out) { *out = new Options; });
  serve(api.CloneSessionOptions, [](const Options* options, Options** out) { *out = new Options(*options); });
  serve(api.SetIntraOpNumThreads, [](Options* options, int threads) { options->threads = threads; });
  serve(api.DisablePerSessionThreads, [](Options* options) { options->has_own_threads = false; });
  serve(api.SetSessionGraphOptimizationLevel, [](Options* options, int level) {
    if ((level < ORT_DISABLE_ALL || level > ORT_ENABLE_LAYOUT) && level != ORT_ENABLE_ALL)
      throw UsageError(message("there is no level of optimization {}", level));
    options->optimizes = level != ORT_DISABLE_ALL;
  });
  serve(api.SetOptimizedModelFilePath, [](Options* options, const char* file) { options->optimized_file = file; });
  serve(api.EnableProfiling, [](Options* options, const char* prefix) { options->profile_prefix = prefix; });
  serve(api.DisableProfiling, [](Options* options) { options->profile_prefix.reset(); });
  serve(api.SessionOptionsSetLoadCancellationFlag,
        [](Options* options, bool cancels) { *options->cancels_loading = cancels; });
  serve(api.EnableMemPattern, [](Options* options) { options->uses_memory_pattern = true; });
  serve(api.DisableMemPattern, [](Options* options) { options->uses_memory_pattern = false; });
  serve(api.GetMemPatternEnabled,
        [](const Options* options, int* out) { *out = static_cast<int>(options->uses_memory_pattern); });
  serve(api.SetSessionExecutionMode, [](Options* options, ExecutionMode mode) { options->mode = mode; });
  serve(api.GetSessionExecutionMode, [](const Options* options, ExecutionMode* out) { *out = options->mode; });
  accept(api.SetInterOpNumThreads, api.EnableCpuMemArena, api.DisableCpuMemArena, api.SetSessionLogId,
         api.SetSessionLogVerbosityLevel, api.SetSessionLogSeverityLevel, api.SetUserLoggingFunction,
         api.SetDeterministicCompute, api.SessionOptionsSetEpSelectionPolicy, api.SessionOptionsSetCustomCreateThreadFn,
         api.SessionOptionsSetCustomJoinThreadFn, api.SessionOptionsSetCustomThreadCreationOptions);
}

void serve_run_options(Table& api) {
  using Run = OrtRunOptions;
  serve(api.CreateRunOptions, [](Run** out) { *out = new Run; });
  serve(api.RunOptionsSetTerminate, [](Run* options) { options->terminates = true; });
  serve(api.RunOptionsUnsetTerminate, [](Run* options) { options->terminates = false; });
  serve(api.RunOptionsEnableProfiling, [](Run* options, const char* prefix) { options->profile_prefix = prefix; });
  serve(api.RunOptionsDisableProfiling, [](Run* options) { options->profile_prefix.reset(); });
  serve(api.RunOptionsSetRunLogVerbosityLevel, [](Run* options, int level) { options->verbosity = level; });
  serve(api.RunOptionsGetRunLogVerbosityLevel, [](const Run* options, int* out) { *out = options->verbosity; });
  serve(api.RunOptionsSetRunLogSeverityLevel, [](Run* options, int level) { options->severity = level; });
  serve(api.RunOptionsGetRunLogSeverityLevel, [](const Run* options, int* out) { *out = options->severity; });
  serve(api.RunOptionsSetRunTag, [](Run* options, const char* tag) { options->tag = tag != nullptr ? tag : ""; });
  serve(api.RunOptionsGetRunTag, [](const Run* options, const char** out) { *out = options->tag.c_str(); });
  serve(api.AddRunConfigEntry,
        [](Run* options, const char* key, const char* value) { add_entry(options->entries, key, value); });
  api.GetRunConfigEntry = [](const Run* options, const char* key) noexcept -> const char* {
    for (const auto& [name, value] : options->entries) {
      if (name == key) return value.c_str();
    }
    return nullptr;
  };
}

}  // namespace

void serve_options(Table& api) {
  serve_session_options(api);
  serve_entries(api);
  serve_edits(api);
  serve_run_options(api);
  serve_by_delete(api.ReleaseSessionOptions, api.ReleaseRunOptions);
}

}  // namespace twinrun::c_api
