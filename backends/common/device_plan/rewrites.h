// The parts of the plan for a device.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "backends/common/device_plan/device_plan.h"

namespace twinrun {

/// Turns Split and a nearest Resize into operators that a group can hold.
RewritePass movement_lowerings();
/// Joins the matmuls that multiply one value by different weights, as for queries, keys and values.
Rewrite sibling_fusion(const PartOf& part_of);
Rewrite group_fusion(const PartOf& part_of);
/// What the first rewrites note of the model's values, by `Wire::origin`. The model itself may be gone.
struct ModelValues {
  /// Those in 16 bits.
  std::unordered_map<const Wire*, DType> halves;
  /// Those that one value of the plan stands for together. `verify` knows it as only one of them, and would take its
  /// rounding for a fault in the readers of the others.
  std::unordered_set<const Wire*> merged;
};

/// Has steps keep their weights and results in 16 bits, where the model does. With `narrows_float32`, so do the
/// products and folds of a float32 model.
Rewrite half_storage(const PartOf& part_of, bool narrows_float32, const std::shared_ptr<const ModelValues>& model);

/// Adds a FusedGroup of `members`, which are in running order and stay, and returns its outputs.
std::vector<Wire*> add_group(Patch& p, std::span<const Node* const> members, std::span<Wire* const> outputs);

}  // namespace twinrun
