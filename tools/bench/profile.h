// Where a run's time and arithmetic go.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "runtime/execution/device.h"
#include "tools/bench/step_info.h"
#include "twinrun/session.h"

namespace twinrun {

/// For one run. The steps of a subgraph are listed on their own, and do not count towards the step that owns them.
struct StepProfile {
  StepInfo step;
  std::string result;  ///< The type and shape of its first output.
  double ms = 0;
  double flops = 0;
};

/// The steps of one operator and kernel, together.
struct OperatorProfile {
  std::string op, kernel;
  int steps = 0;
  double ms = 0;
  double flops = 0;
};

/// One call of a step, its subgraphs included.
struct StepEvent {
  size_t step;
  double start_ms, ms;
};

struct Profile {
  /// In the order in which they first ran. A run that starts again in float32 has steps of both plans.
  std::vector<StepProfile> steps;
  std::vector<StepEvent> last_run;
  /// Of the steps' time, that in which one thread works alone. Work in oneDNN and OpenBLAS counts as such.
  double serial_share = 1;
  bool uses_device = false;
  /// Of a run that nobody watches, since a profile waits for each step.
  std::optional<Traffic> traffic;

  double ms() const;
  double flops() const;
  /// The slowest first.
  std::vector<OperatorProfile> by_operator() const;
};

class StepObserver;

/// The mean of `runs` calls of `run`, which passes its observer on to a session.
Profile profile(const std::function<void(StepObserver*)>& run, size_t runs);
Profile profile(const Session& session, std::span<const Value> inputs, size_t runs);

Traffic traffic_of(const std::function<void()>& run);

}  // namespace twinrun
