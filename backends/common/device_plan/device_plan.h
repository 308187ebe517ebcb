// The rewrites for a device, where a run's time goes into launches and trips to memory. They leave the fused operators
// of backends/common/fused, and FusedGroups, each of which becomes one generated kernel.
#pragma once

#include <functional>

#include "runtime/graph/precisions.h"
#include "runtime/graph/rewriter.h"

namespace twinrun {

/// What a node can be in a group: as TWINRUN_AS_VIEW and those that follow it in twinrun/plugin.h.
enum class Role : uint8_t { refused, alone, view, elementwise, gather, fold, product };

struct Part {
  Role role = Role::refused;
  uint64_t host_inputs = 0;

  bool is_core() const { return role >= Role::fold; }
  bool takes_on_host(size_t input) const { return input < 64 && (host_inputs >> input & 1) != 0; }
};
/// The backend's answer for one node.
using PartOf = std::function<Part(const Node&)>;

std::vector<RewritePass> device_plan(const PartOf& part_of, const Precisions& precisions);

}  // namespace twinrun
