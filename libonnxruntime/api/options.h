#pragma once

#include <onnxruntime_c_api.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "twinrun/model.h"

struct OrtSessionOptions {
  int threads = 0;
  bool has_own_threads = true, optimizes = true;
  /// Kept only to be read back.
  bool uses_memory_pattern = true;
  ExecutionMode mode = ORT_SEQUENTIAL;
  std::optional<std::string> profile_prefix;
  std::filesystem::path optimized_file;
  std::map<std::string, std::string> entries;
  twinrun::ModelEdits edits;
  /// Set from another thread. Clones share it.
  std::shared_ptr<std::atomic<bool>> cancels_loading = std::make_shared<std::atomic<bool>>(false);
};

struct OrtRunOptions {
  std::atomic<bool> terminates = false;
  int verbosity = 0, severity = -1;
  std::string tag;
  std::optional<std::string> profile_prefix;
  std::map<std::string, std::string> entries;
};
