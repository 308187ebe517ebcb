// The limits of docs/limits.md that any graph has.
#pragma once

namespace twinrun {

inline constexpr int kMostRank = 64;
inline constexpr int kMostNodes = 2'000'000;

}  // namespace twinrun
