// A plan made ready for one set of input shapes: shape arithmetic done, kernels prepared, memory laid out.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "runtime/execution/plan.h"

namespace twinrun {

struct ScheduledStep {
  const Step* step = nullptr;
  /// Its shapes depend on data, or it is a reference kernel: it is prepared, and makes its outputs, as it runs.
  bool is_late = false;
  Prepared prepared;
  std::vector<Slot> allocate;  ///< Outputs that need memory of their own, as those do that leave the run.
  std::vector<Slot> release;   ///< Values outside the arena that end here.
};

struct Schedule {
  struct ArenaSlot {
    Slot slot;
    size_t offset;
  };
  struct Arena {
    std::vector<ArenaSlot> slots;
    size_t bytes = 0;
  };

  /// Less the steps whose results are known from the shapes.
  std::vector<ScheduledStep> steps;
  /// For each slot: its value if that is known, on a device too, or else a tensor without memory if its shape is.
  std::vector<Value> initial_values;
  /// The host's is that of a null device, and ends with the kernels' scratch memory.
  std::map<const Device*, Arena> arenas;
  /// For each output, the slot whose fresh memory it ends up in, or -1.
  std::vector<Slot> output_roots;
  /// The slots that must let go of their memory when a run ends.
  std::vector<Slot> transient;
  size_t scratch_offset = 0;
};

/// The inputs' sizes may be symbols. Steps that need those are late.
Schedule make_schedule(const Plan& plan, std::span<const Type> inputs);

/// The steps that are sure to run their reference kernel in place of the planned one, each with `Prepared::refusal`.
/// The inputs' sizes may be symbols.
std::map<const Step*, std::string_view> refusing_steps(const Plan& plan, std::span<const Type> inputs);

/// Throws unless the step may run its reference kernel in place of the planned one.
void require_fallback(const Step& step, std::string_view refusal);

/// Applies the kernel's `prepare` to an inferred context. Returns nothing if that needs values, or sizes of outputs,
/// that are not known yet.
std::optional<Prepared> prepare_step(const Step& step, const PrepareContext& context);

}  // namespace twinrun
