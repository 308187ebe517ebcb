// Tells a fault from a difference that any correct backend could show.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/verify/compare.h"
#include "tools/verify/replay.h"

namespace twinrun {

/// A value of `target` that fails `comparison`.
struct Difference {
  const Wire* target;
  Value expected, got;
  Comparison comparison;
};

struct Finding {
  Verdict verdict = Verdict::wrong;
  std::string evidence;
};

/// What it would be if rounding moved this node's result far: a tie, a rounding edge, or else ill-conditioned.
Verdict sensitivity_of(const Node& node);

/// A finding for each difference, whose verdict is `wrong` unless every failing element is accounted for. One run of
/// the interpreter serves them all, since an unrolled network can have thousands.
/// `last_bits` is how far the steps on the way were measured to round.
std::vector<Finding> explain(const Replay& replay, std::span<const Difference> differences, double last_bits);

}  // namespace twinrun
