// The verdict on each output of a run whose steps have been checked.
#pragma once

#include "tools/verify/step_check.h"

namespace twinrun {

struct JudgedRun {
  const Graph& model;
  const VerifyOptions& options;
  /// See `promised_error`.
  double promised_error;
  /// The outputs of the reference.
  std::span<const Value> expected;
  const CheckedRun& run;
};

std::vector<OutputReport> judge_outputs(const JudgedRun& judged);

ToleranceOverride given_tolerance(const VerifyOptions& options, const std::string& output);

}  // namespace twinrun
