// Verifies a language model as it generates.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tools/generation/generation.h"
#include "tools/verify/examiner.h"

namespace twinrun {

using NamedRuns = std::vector<std::pair<std::string, Verification>>;

/// Checks every step of the prompt's run and of each token's, from the cache that the backend itself has made. It stops
/// after the first run that fails.
NamedRuns verify_generation(const Model& model, const DecoderPorts& ports, const Prompt& prompt, int64_t tokens,
                            const VerifyOptions& options, const Examiner::Progress& progress);

}  // namespace twinrun
