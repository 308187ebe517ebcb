// This process's part in `twinrun exec`. tools/cli/commands/exec.cpp has the other, and describes the folder.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "libonnxruntime/api/source.h"
#include "twinrun/session.h"

namespace twinrun::c_api {

void tell_exec_of_loading() noexcept;

/// The command's options come before the program's own. It also loads the command's plug-ins.
SessionOptions with_options_of_exec(SessionOptions options);

/// Counts, verifies and records the runs of one session.
class Watcher {
 public:
  /// Null unless the command asks for one.
  static std::unique_ptr<Watcher> of(const ModelSource& source, const ModelEdits& edits, const Model& model);

  bool needs_model() const { return may_verify_; }
  /// Whether it may read a run's inputs after that run.
  bool reads_inputs() const;

  using Run = std::function<void()>;
  /// `run` fills `outputs`. `model` may be null once it is not needed.
  void watch(const Run& run, const Session& session, const Model* model, const SessionOptions& options,
             std::span<const Value> inputs, std::span<const Value> outputs, bool may_record);

  Watcher(std::filesystem::path folder, std::filesystem::path recording);

 private:
  void record(const Session& session, const Inputs& inputs);

  std::filesystem::path folder_, recording_;
  std::atomic<bool> may_verify_;
  std::atomic<int> recorded_ = 0;
  uint64_t* tally_;
};

}  // namespace twinrun::c_api
