// What the kernels for pooling share.
#pragma once

#include "backends/cpu/kernel_table.h"
#include "ops/nn/pool.h"

namespace twinrun::cpu {

inline constexpr std::string_view kMissesTheInput = "takes no window that could hold only padding";

/// Whether a window could hold nothing but padding. The reference kernel says what that gives.
bool may_miss_the_input(const Window& w);

/// Takes the taps of each window in their order, with channels last.
void pool_by_taps(const Window& window, std::span<const int64_t> taps, bool is_max, bool counts_padding,
                  const RunContext& r);

}  // namespace twinrun::cpu
