#pragma once

#include <cstdint>
#include <map>

#include "runtime/graph/node.h"

namespace twinrun {

class StepObserver;

/// What the steps of one run share, those of subgraphs included.
struct RunState {
  uint64_t seed = 0;
  /// How many runs the session had started before this one.
  uint64_t run_number = 0;
  StepObserver* observer = nullptr;
  /// How often each random source node has drawn.
  std::map<int, uint64_t> draws;
  /// The caches are in the layouts of `CompileHooks::optional_feedback`.
  bool grows_caches = false;
  /// Whether there is a float32 plan to turn to.
  bool stops_at_clipping = false;
  /// The run has stopped at a step that reported clipping, and its outputs are not written.
  bool clipped = false;

  /// The seed of a random node's next draw.
  uint64_t next_seed(const Node& node);
};

}  // namespace twinrun
