// Operators on the channels of an image.
//
// ChannelShuffle(x) takes one channel from each of its `groups` in turn.
// FusedBatchNorm(x, scale, bias, mean, variance, more...) is activation(BatchNormalization(x)). If there are more
// inputs, they are first joined to x along the channels.
#pragma once

namespace twinrun::cpu {

inline constexpr int kMoreChannels = 5;

}  // namespace twinrun::cpu
