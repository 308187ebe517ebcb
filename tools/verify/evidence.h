// Tells a fault from a difference that any correct backend could show.
#pragma once

#include <string>

#include "tools/verify/compare.h"
#include "tools/verify/replay.h"

namespace twinrun {

struct Finding {
  Verdict verdict = Verdict::wrong;
  std::string evidence;
};

/// What it would be if rounding moved this node's result far: a tie, a rounding edge, or else ill-conditioned.
Verdict sensitivity_of(const Node& node);

/// For a value of `target` that fails `comparison`: the verdict is `wrong` unless every failing element is accounted
/// for.
/// `last_bits` is how far the steps on the way were measured to round.
Finding explain(const Replay& replay, const Wire* target, const Value& expected, const Value& got,
                const Comparison& comparison, double last_bits = 1);

}  // namespace twinrun
