// The kernels on oneDNN. Only a build for x86 has them, or any other file of this folder.
#pragma once

#include "backends/cpu/kernel_table.h"

namespace twinrun::cpu {

inline constexpr bool kHasOnednn = TWINRUN_HAS_ONEDNN;

Offer make_onednn_conv(const KernelRequest& request);
/// For a second operand that could be packed. It chooses the weights' layout for this many rows, if it knows no better.
Kernel make_onednn_matmul(const KernelRequest& request, int64_t typical_rows);
/// For channels last.
Prepared prepare_onednn_pool(const PrepareContext& c);
Prepared prepare_onednn_batch_norm(const PrepareContext& c, Layout layout);

}  // namespace twinrun::cpu
