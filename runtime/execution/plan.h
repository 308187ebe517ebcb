// A graph lowered to kernels. It serves every input shape, and never changes once it is made.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/execution/feedback.h"
#include "runtime/execution/kernel.h"
#include "runtime/graph/graph.h"

namespace twinrun {

class Executor;

/// The names of the backend that has only reference kernels, and of those.
inline constexpr std::string_view kInterpreter = "interpreter", kReferenceKernel = "reference";
/// The name of a reference kernel that a backend leaves to the schedule, as arithmetic on sizes.
inline constexpr std::string_view kShapesKernel = "shapes";

struct Step {
  /// For a change of layout or a copy to or from a device, an Identity that stands for the node that needs it.
  const Node* node = nullptr;
  std::string backend;
  Kernel kernel;
  /// Why the backends before this one refused the node.
  std::string fallback_reason;
  /// Whether the reference kernel may run where the kernel refuses its shapes.
  bool may_fall_back = true;
  /// Its result follows from the input shapes alone.
  bool depends_on_shapes_only = false;
  /// It starts a copy to or from its kernel's device. Downloads in a row are waited for together, after the last.
  bool uploads = false, downloads = false, ends_downloads = false;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  /// Of an If: the caches that pass through its branches in their own layouts.
  std::vector<Feedback> feedback;
  std::map<const Graph*, std::shared_ptr<const Executor>> subplans;
};

/// A wire in one placement.
struct SlotInfo {
  const Wire* wire = nullptr;
  Placement placement;
  /// The last step that needs it: past the end for an output.
  int last_use = -1;
};

struct Plan {
  /// Plans that differ only in their Feedback share it.
  std::shared_ptr<Graph> graph;
  std::list<Node> reorders;
  std::vector<Step> steps;
  std::vector<SlotInfo> slots;
  /// In plain host memory, but for those that a Feedback joins.
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  bool is_reproducible = false;
};

}  // namespace twinrun
