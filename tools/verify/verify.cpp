#include "twinrun/verify.h"

#include <algorithm>
#include <array>

#include "api/independent_dims.h"
#include "api/ports.h"
#include "api/session_access.h"
#include "tools/verify/cutting.h"
#include "tools/verify/examiner.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

auto severity(const OutputReport& output) { return std::pair(output.verdict, output.comparison.relative_rms_error); }

auto severity(const Verification& run) {
  std::pair<Verdict, double> worst{};
  for (const OutputReport& output : run.outputs) worst = std::max(worst, severity(output));
  return std::pair(run.first_wrong.has_value(), run.first_wrong ? decltype(worst){} : worst);
}

}  // namespace

struct Verifier::Impl : Examiner {
  using Examiner::Examiner;
};

Verifier::Verifier(const Model& model, const VerifyOptions& options)
    : impl_(std::make_shared<const Impl>(model, options)) {}

Verification Verifier::run(const Inputs& inputs) const {
  return impl_->run(in_order(impl_->session().inputs(), inputs)).verification;
}

Verification verify(const Model& model, const Inputs& inputs, const VerifyOptions& options) {
  const std::vector<Value> ordered = in_order(model.inputs(), inputs);
  const Model examined = model_for_inputs(model, ordered);
  try {
    return Examiner(examined, options).run(ordered).verification;
  } catch (const ModelError&) {
    const std::optional<Fault> fault = locate_failure(examined, options.session, ordered);
    if (!fault) throw;
    return {.first_wrong = fault};
  }
}

Verification verify_run(const Model& model, const Inputs& inputs, std::span<const Value> outputs,
                        const VerifyOptions& options) {
  if (outputs.size() != model.outputs().size())
    throw UsageError(message("the model has {} outputs, but {} are given", model.outputs().size(), outputs.size()));
  const std::vector<Value> ordered = in_order(model.inputs(), inputs);
  return Examiner(model_for_inputs(model, ordered), options).judge(ordered, outputs).verification;
}

VerifiedRun verify_run(const Model& model, StatefulSession& session, const Inputs& inputs,
                       const VerifyOptions& options) {
  WholeRun whole;
  StatefulSession next = session;
  VerifiedRun run{.outputs = run_and_keep(next, inputs, whole)};
  check_inputs(model.inputs(), whole.inputs);
  if (whole.outputs.size() != model.outputs().size()) throw UsageError("the session is not of this model");
  VerifyOptions own = options;
  own.session = whole.options;
  const Examiner examiner(model_for_inputs(model, whole.inputs), own,
                          {.feedback = whole.feedback, .first_run = whole.number});
  run.verification = examiner.judge(whole.inputs, whole.outputs).verification;
  session = std::move(next);
  return run;
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 6> kNames{"ok",    "tie",         "rounding edge", "ill-conditioned",
                                                   "wrong", "unrepeatable"};
  return kNames.at(static_cast<size_t>(verdict));
}

bool Verification::ok() const { return !first_wrong && std::ranges::none_of(outputs, fails, &OutputReport::verdict); }

Verification worst_of(const std::vector<Verification>& runs) {
  if (runs.empty()) return {};
  Verification worst = *std::ranges::max_element(runs, {}, [](const Verification& run) { return severity(run); });
  for (const Verification& run : runs) {
    for (size_t i = 0; i < std::min(run.outputs.size(), worst.outputs.size()); ++i) {
      if (severity(run.outputs[i]) > severity(worst.outputs[i])) worst.outputs[i] = run.outputs[i];
    }
  }
  return worst;
}

}  // namespace twinrun
