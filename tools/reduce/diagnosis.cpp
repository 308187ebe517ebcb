#include "tools/reduce/diagnosis.h"

#include <algorithm>

#include "twinrun/error.h"

namespace twinrun {
namespace {

Diagnosis from_examination(Examination examination) {
  Diagnosis diagnosis{.examination = std::move(examination)};
  const Verification& verification = diagnosis.examination.verification;
  const auto output = std::ranges::find_if(verification.outputs, fails, &OutputReport::verdict);
  if (output != verification.outputs.end()) {
    diagnosis.symptom = Symptom::wrong_output;
    diagnosis.message = message("the output '{}': {}", output->name,
                                output->comparison.ok() ? output->evidence : output->comparison.summary());
  }
  if (verification.first_wrong) {
    const StepReport& step = verification.first_wrong->step;
    diagnosis.symptom = std::max(diagnosis.symptom, Symptom::wrong_step);
    diagnosis.message = message("{} on {} for {}: {}", step.op, step.kernel, join(step.nodes), step.local.summary());
  }
  return diagnosis;
}

Diagnosis from_error(const Trial& trial, const std::string& text) {
  try {
    const Session reference(trial.model, {.backend = "interpreter", .seed = trial.options.session.seed});
    return {Symptom::error, text, {.expected = run_afresh(reference, trial.inputs)}};
  } catch (const StoppedError&) {
    throw;
  } catch (const Error& error) {
    return {Symptom::not_applicable, error.what()};
  }
}

}  // namespace

Diagnosis diagnose(const Trial& trial, std::optional<Examiner>& examiner) {
  VerifyOptions options = trial.options;
  options.steps = false;
  options.blame = false;
  try {
    if (!examiner) examiner.emplace(trial.model, options, trial.hooks);
    return from_examination(examiner->run(trial.inputs));
  } catch (const StoppedError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const UsageError& error) {
    return {Symptom::not_applicable, error.what()};
  } catch (const std::exception& error) {
    return from_error(trial, error.what());
  }
}

Diagnosis diagnose(const Trial& trial) {
  std::optional<Examiner> examiner;
  return diagnose(trial, examiner);
}

}  // namespace twinrun
