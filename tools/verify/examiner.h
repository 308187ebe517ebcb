#pragma once

#include <optional>

#include "runtime/execution/compile_hooks.h"
#include "runtime/execution/observer.h"
#include "tools/verify/step_check.h"

namespace twinrun {

struct Examination {
  Verification verification;
  std::optional<FaultSite> site;
  /// The reference's outputs.
  std::vector<Value> expected;
};

/// A model compiled for a backend and for the reference. It is what `Verifier` does, with more for the other tools.
class Examiner {
 public:
  Examiner(const Model& model, const VerifyOptions& options, const CompileHooks& hooks = {});

  const Session& session() const { return session_; }

  /// It is told what a run is doing, and what share of that is done.
  using Progress = std::function<void(std::string_view stage, double share)>;

  /// `may_blame` can turn `VerifyOptions::blame` off for this run.
  Examination run(std::span<const Value> inputs, bool may_blame = true, const Progress& progress = nullptr) const;
  /// For outputs that another session with the same options has given in its first run, unwatched.
  Examination judge(std::span<const Value> inputs, std::span<const Value> got) const;

 private:
  Examination examine(std::span<const Value> inputs, std::optional<std::span<const Value>> unwatched, bool may_blame,
                      const Progress& progress) const;
  void locate_skipping(std::span<const Value> inputs, CheckedRun& run) const;
  void locate_change(std::span<const Value> inputs, CheckedRun& run) const;
  void look_inside_partitions(std::span<const Value> inputs, std::span<const Value> expected, CheckedRun& run) const;
  void trace_given_tolerance(std::span<const Value> inputs, const std::vector<OutputReport>& outputs,
                             CheckedRun& run) const;

  Model model_;
  VerifyOptions options_;
  CompileHooks hooks_;
  StepCheckOptions step_options_;
  Session session_, reference_;
};

/// A session each of whose steps can be checked against its own node too, since it keeps the weights.
Session checkable_session(const Model& model, const SessionOptions& options, CompileHooks hooks = {});
/// Random operators draw as in a session's first run.
std::vector<Value> run_afresh(const Session& session, std::span<const Value> inputs, StepObserver* observer = nullptr);

}  // namespace twinrun
