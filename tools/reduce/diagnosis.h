#pragma once

#include <string>

#include "tools/verify/examiner.h"

namespace twinrun {

/// A model with a set of inputs, and the way in which a backend is tried on it.
struct Trial {
  Model model;
  std::vector<Value> inputs;
  VerifyOptions options;
  CompileHooks hooks;
};

enum class Symptom : uint8_t {
  not_applicable,  ///< The interpreter refuses the model, or the backend refuses the options.
  none,
  wrong_step,  ///< It does not reach an output.
  wrong_output,
  error,  ///< The backend throws where the interpreter does not.
};

struct Diagnosis {
  Symptom symptom = Symptom::none;
  std::string message;
  /// For an error, only `expected` is filled.
  Examination examination;

  bool is_mismatch() const { return symptom > Symptom::none; }
};

/// Checks every step. `examiner`, if it is empty, is made from the trial and can serve its next inputs too.
Diagnosis diagnose(const Trial& trial, std::optional<Examiner>& examiner);
Diagnosis diagnose(const Trial& trial);

}  // namespace twinrun
