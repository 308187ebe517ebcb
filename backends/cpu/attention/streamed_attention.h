// Attention for the few queries of a decoding step, which is bound by reading the KV cache. The heads of a sequence go
// through their keys together, so that memory is read in its own order. Threads take spans of the keys.
#pragma once

#include "backends/cpu/attention/attention_operands.h"

namespace twinrun::cpu {

/// These three hold for any number of keys.
bool suits_streaming(const AttentionOperands& o);
/// So that each thread gets as many spans as the others, unless there are sequences enough.
int64_t most_spans_for(const AttentionOperands& o);
size_t streaming_scratch_bytes(const AttentionOperands& o, int64_t most_spans);

/// For operands that are regular. Returns false if a result is not finite, which it may then have got wrong.
bool attend_by_streaming(const AttentionOperands& o, int64_t most_spans, const RunContext& r);

}  // namespace twinrun::cpu
