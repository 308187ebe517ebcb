// Results that have certainly overflowed. Exporters add two masks of the lowest float, and rely on the outcome.
#pragma once

#include "runtime/graph/bounded.h"

namespace twinrun {

/// The element is an infinity, or in a wider type a number of that sign beyond the range. `x[position]` is open then.
inline bool has_overflowed(const Balls& x, int64_t position) {
  return std::isinf(x.mid(position)) && x.radius(position) > 0 && x.radius(position) < kOpen;
}

/// The element, with an overflow taken as a certain infinity.
inline Ball with_certain_overflow(const Balls& x, int64_t position) {
  return has_overflowed(x, position) ? Ball{x.mid(position)} : x[position];
}

/// What `BallWriter` keeps as an overflow.
inline Ball overflow(double infinity) { return {infinity, 1}; }

}  // namespace twinrun
