// FusedConvPair(x, w, bias?, second_w, second_bias?) is a FusedConv, or a LowPrecisionConv of bfloat16, and then
// a FusedConv, whose attributes have "second_" in front. The result is converted to the type `to`, if that is given.
#pragma once

#include "backends/common/fused/fused.h"

namespace twinrun::cpu {

inline constexpr std::string_view kSecondPrefix = "second_";
enum PairInput : uint8_t { kSecondFilters = 3, kSecondBias = 4 };

/// A FusedConv with no inputs, which has the attributes of the second half of a FusedConvPair.
Node second_of_pair(const Node& pair);

}  // namespace twinrun::cpu
