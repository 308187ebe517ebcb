#include "tools/tune/moves.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace twinrun {

std::vector<Move> moves_by_price(const LayerCosts& costs) {
  // A smaller gain may be the clock's noise.
  constexpr double kLeastGain = 0.03;
  std::vector<Move> moves;
  for (const auto& [layer, options] : costs) {
    // Taking the cheapest step each time walks the lower hull, along which prices only rise.
    for (TunedLayer::Cost present = options.at(Arithmetic::f32);;) {
      std::optional<Move> best;
      for (const auto& [arithmetic, cost] : options) {
        if (cost.ms >= present.ms * (1 - kLeastGain) || !std::isfinite(cost.error)) continue;
        const double price = (cost.error * cost.error - present.error * present.error) / (present.ms - cost.ms);
        if (!best || price < best->price) best = {layer, arithmetic, price};
      }
      if (!best) break;
      present = options.at(moves.emplace_back(*best).to);
    }
  }
  std::ranges::stable_sort(moves, {}, &Move::price);
  return moves;
}

}  // namespace twinrun
