#pragma once

#include <cstdint>
#include <functional>

#include "runtime/execution/kernel.h"

namespace twinrun {

/// What the verification tools may ask of a compilation, beyond a session's options.
struct CompileHooks {
  /// Rewriting stops after the application with this number.
  size_t rewrite_limit = SIZE_MAX;
  /// Weights that kernels have packed stay in the plan, for observers to read.
  bool keeps_weights = false;
  /// Sees every kernel before it joins the plan, and may wrap it.
  std::function<void(Kernel&)> instrument;
};

}  // namespace twinrun
