#pragma once

#include "tools/verify/replay.h"

namespace twinrun {

/// Evaluates nodes as another correct implementation might. Where a node rounds, its inputs and results move by a last
/// bit at random, and a sum moves by `last_bits` of the sum of its terms' sizes. With an even seed, what is next to
/// underflow or has cancelled becomes 0, and what is next to overflow may overflow. Nodes that only select are left
/// exact.
Evaluator make_jitter(uint64_t seed, double last_bits);

/// An Evaluator that holds all floats in float64, so that they neither round nor overflow between nodes.
std::vector<Value> evaluate_in_float64(const Node& node, std::span<const Value* const> inputs,
                                       const std::vector<bool>& varying, RunServices& services);

}  // namespace twinrun
