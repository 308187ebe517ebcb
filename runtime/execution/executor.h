#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/core/bounded_cache.h"
#include "runtime/execution/bound_ports.h"
#include "runtime/execution/growing_lengths.h"
#include "runtime/execution/observer.h"
#include "runtime/execution/overlaps.h"
#include "runtime/execution/plan.h"

namespace twinrun {

struct Schedule;

/// Runs a plan, on any number of threads at once. Each run borrows a workspace: the arena and the table of values.
class Executor {
 public:
  explicit Executor(Plan plan);
  ~Executor();
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  const Plan& plan() const { return plan_; }

  /// The values are in the layouts of the plan's ports. An entry of `outputs` that holds a tensor is written in place.
  /// Any other is replaced by a value that never shares memory with the workspace. Unless `for_caller`, it may with an
  /// input, a constant or another output, and a buffer must not overlap an input. Inputs and buffers may lie on a
  /// device.
  void run(std::span<const Value> inputs, std::span<Value> outputs, RunState& state, bool for_caller = false) const;

  /// Drops the schedules and the workspaces that no run is using, those of subgraphs too.
  void release_memory() const;

 private:
  class Workspace;
  void run_apart(std::span<const Value> inputs, std::span<Value> outputs, RunState& state, bool for_caller) const;
  std::unique_ptr<Workspace> borrow_workspace() const;
  void give_back(std::unique_ptr<Workspace> workspace) const;

  Plan plan_;
  GrowingLengths lengths_;
  Overlaps overlaps_;
  BoundPorts ports_;
  BoundedCache<Shape, Schedule> schedules_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_workspaces_;
};

}  // namespace twinrun
