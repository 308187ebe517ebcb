#pragma once

#include <optional>

#include "runtime/execution/compile_hooks.h"
#include "tools/verify/lowered.h"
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

  /// `may_blame` can turn `VerifyOptions::blame` off for this run.
  Examination run(std::span<const Value> inputs, bool may_blame = true) const;
  /// For outputs that another session with the same options has given in its first run.
  Examination judge(std::span<const Value> inputs, std::span<const Value> got) const;

 private:
  ToleranceOverride given_tolerance(size_t output) const;
  Examination examine(std::span<const Value> inputs, std::vector<Value> got, bool has_run) const;
  Examination with_blame(Examination examination, std::span<const Value> inputs, bool may_blame) const;
  void explain_outputs(std::span<const Value> inputs, std::span<const Value> got, const CheckedSteps& checked,
                       Examination& result) const;

  Model model_;
  VerifyOptions options_;
  Session session_, reference_;
  std::vector<double> inherited_rtols_;
  Allowance allowance_;
};

/// A session whose steps can be checked.
Session checkable_session(const Model& model, const SessionOptions& options, CompileHooks hooks = {});
/// Random operators draw as in a session's first run.
std::vector<Value> run_afresh(const Session& session, std::span<const Value> inputs, StepObserver* observer = nullptr);

}  // namespace twinrun
