// Operands that broadcast against an output, in either layout.
#pragma once

#include "backends/cpu/elementwise/elementwise_simd.h"
#include "backends/cpu/layout/strided_loop.h"
#include "runtime/execution/backend.h"

namespace twinrun::cpu {

/// The strides that read a tensor as if it had been broadcast to `to`.
Shape broadcast_strides(const Shape& from, Layout layout, const Shape& to);

/// A kernel, less its name and `prepare`, whose inputs and output are channels-last if an input arrives so and the
/// rest can follow. Within a run of its `elementwise_loop`, each input then has a step of 0 or 1.
Kernel elementwise_layouts(const KernelRequest& request);

/// Over output 0 and the listed inputs.
StridedLoop elementwise_loop(const PrepareContext& c, const Kernel& layouts, std::initializer_list<int> inputs);

/// The first of `inputs` that has the output's size and type, and may be overwritten; or -1.
int overwritable_input(const PrepareContext& c, std::initializer_list<int> inputs);

/// y = a ∘ b, for a loop over a dense y, a and b.
void combine(simd::Binary kind, const StridedLoop& loop, const float* a, const float* b, float* y);

}  // namespace twinrun::cpu
