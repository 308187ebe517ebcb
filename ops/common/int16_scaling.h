// The definition of `--precision i16`: how a row of A or a column of B is scaled to int16.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace twinrun {

/// For a longer line, the rounding of its norm in float32 could use up the margin below.
inline constexpr int64_t kMostInt16Terms = 1 << 17;

/// What the integer 1 stands for, in a line of `count` numbers. Rounding adds at most √count / 2 to the line's norm,
/// which then stays under 2^15.5 = 46,341. So by Cauchy–Schwarz no sum of products of two lines leaves int32.
inline double int16_step(double norm, double largest, int64_t count) {
  constexpr double kMostNorm = 46'300;
  return std::max(norm / (kMostNorm - std::sqrt(count) / 2), largest / INT16_MAX);
}

}  // namespace twinrun
