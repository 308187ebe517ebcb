#pragma once

#include <span>
#include <vector>

#include "runtime/execution/plan.h"

namespace twinrun {

/// Which inputs and outputs of a plan may lie on a device, since only a copy to or from that device touches them.
class BoundPorts {
 public:
  explicit BoundPorts(const Plan& plan);

  /// The inputs, with those downloaded that the plan needs elsewhere. Empty if all can stay.
  std::vector<Value> reachable(std::span<const Value> inputs) const;
  /// Whether the step that makes this output can write it into `buffer`.
  bool can_write(size_t output, const Tensor& buffer) const;
  /// Whether some tensor on a device is among both.
  static bool share_memory(std::span<const Value> some, std::span<const Value> others);

 private:
  std::vector<const Device*> inputs_, outputs_;
};

}  // namespace twinrun
