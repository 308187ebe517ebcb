#pragma once

#include "tools/verify/replay.h"

namespace twinrun {

/// Evaluates nodes as another correct implementation might. Where a node rounds, its inputs and results move by a last
/// bit at random, and a sum moves by a last bit of the sum of its terms' sizes. With an even seed, what is next to
/// underflow becomes 0. Nodes that only select are left exact.
Evaluator make_jitter(uint64_t seed);

}  // namespace twinrun
