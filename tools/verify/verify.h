// Runs a model on two backends, and compares their outputs.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tools/verify/compare.h"
#include "twinrun/session.h"

namespace twinrun {

/// Replaces the parts of a default tolerance that are given.
struct ToleranceOverride {
  std::optional<double> rtol;
  std::optional<double> atol;
};

struct VerifyOptions {
  SessionOptions session;
  std::string reference = "interpreter";
  ToleranceOverride tolerance;
};

struct Verification {
  /// In the order of the model's outputs.
  std::vector<Comparison> outputs;
  bool ok() const;
};

/// For outputs that a session with `options.session` has given in its first run.
Verification verify_outputs(const Model& model, std::span<const Value> inputs, std::span<const Value> got,
                            const VerifyOptions& options);
Verification verify(const Model& model, std::span<const Value> inputs, const VerifyOptions& options);

}  // namespace twinrun
