// Tests from outside what all of Twinrun's backends share: the loader, the shape rules and the load-time expansions.
#pragma once

#include "twinrun/verify.h"

namespace twinrun::fuzzing {

/// The backend and the reference, a peer runtime, each load the same bytes: a random model of one node.
FuzzReport fuzz_against_peer(const FuzzOptions& options);

}  // namespace twinrun::fuzzing
