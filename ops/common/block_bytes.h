// How a matmul may round its data where the model permits int8, as MatMulNBits does with an accuracy_level of 4.
//
// Each block of a row has its own scale. An element x becomes the integer nearest to x × (127 / largest), in float32
// with ties to even, and stands for that times (largest / 127). A row that is not finite is left as it is.
#pragma once

#include <cstdint>

namespace twinrun {

inline constexpr int64_t kByteBlock = 32;
inline constexpr float kMostByteSteps = 127;
/// A block with no larger magnitude counts as zeros, since its scale could overflow or vanish.
inline constexpr float kLeastByteBlockPeak = 1e-30F;

}  // namespace twinrun
