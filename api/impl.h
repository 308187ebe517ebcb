// What the public classes hold. It is for this folder alone: the tools have model_access.h and session_access.h.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "api/independent_dims.h"
#include "api/session_access.h"
#include "runtime/core/watch.h"

namespace twinrun {

struct Model::Impl : LoadedModel {
  IndependentLoader load_independent;
};

class IndependentPlan;

struct Session::Impl {
  /// The values of a Feedback are in its layout. Unless `for_caller`, an output may share memory with an input, a
  /// constant or another output.
  /// Returns the number of the run.
  uint64_t run(std::span<const Value> input_values, std::span<Value> output_values, const RunTerms& terms,
               bool for_caller) const;

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Feedback> feedback;
  std::vector<GrowingCache> caches;
  std::vector<std::shared_ptr<const Backend>> backends;
  CompiledGraph compiled;
  /// For runs in which input axes of one name differ. Null if no two have one name.
  std::shared_ptr<IndependentPlan> independent;
  std::vector<std::string> notices;
  /// Of the settings file, or 0.
  double max_error = 0;
  int threads = 1;
  uint64_t seed = 0, first_run = 0;
  Limits limits;
  std::shared_ptr<MemoryAccount> memory = std::make_shared<MemoryAccount>(0);
  mutable std::atomic<uint64_t> run_count = 0;
};

/// The public classes' one friend.
struct Internals {
  using ModelImpl = Model::Impl;
  using SessionImpl = Session::Impl;

  static const ModelImpl& of(const Model& model) { return *model.impl_; }
  static const SessionImpl& of(const Session& session) { return *session.impl_; }
  static Model wrap(std::shared_ptr<const ModelImpl> impl) { return Model(std::move(impl)); }
  static Session wrap(std::shared_ptr<const SessionImpl> impl) { return Session(std::move(impl)); }
  /// `whole` may be null.
  static std::vector<Value> run(StatefulSession& session, const Inputs& inputs, WholeRun* whole, const RunTerms& terms);
};

Model model_of(LoadedModel loaded, IndependentLoader load_independent = nullptr);

}  // namespace twinrun
