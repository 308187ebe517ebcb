// Rewrites that serve any backend, and what their like need.
#pragma once

#include <functional>

#include "runtime/graph/rewriter.h"

namespace twinrun {

using HasKernel = std::function<bool(const Node&)>;
using NodeTest = bool (*)(const Node&);
using PatchTest = std::function<bool(const Patch&)>;

/// Removes work that need not be done in a run, and decomposes operators that have no kernel.
RewritePass simplifications(const HasKernel& has_kernel, const PatchTest& stays_unfolded = nullptr);
/// Computes nodes whose inputs are all constants.
Rewrite constant_folding(const PatchTest& stays_unfolded = nullptr);
Rewrite duplicate_merging();

/// The producer of `wire`, if it is this operator.
inline const Node* made_by(const Wire* wire, std::string_view op) {
  return wire->producer != nullptr && wire->producer->is(op) ? wire->producer : nullptr;
}

inline bool is_float32(const Wire* wire) { return wire->type.dtype == DType::f32; }

/// Whether `addend` certainly broadcasts into `result` without widening it.
inline bool fits_into(const Wire* addend, const Wire* result) {
  return addend->type.dims && result->type.dims && broadcasts_into(*addend->type.dims, *result->type.dims);
}

}  // namespace twinrun
