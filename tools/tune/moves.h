#pragma once

#include <map>
#include <vector>

#include "runtime/graph/precisions.h"
#include "twinrun/tune.h"

namespace twinrun {

/// For each layer, by its source's id. Each has an entry for f32.
using LayerCosts = std::map<int, std::map<Arithmetic, TunedLayer::Cost>>;

/// One layer going to a faster precision.
struct Move {
  int layer;
  Arithmetic to;
  /// The squared error that it adds, for each millisecond that it saves.
  double price;
};

/// The cheapest first. The errors of layers are nearly independent, so their squares add, and each beginning of this
/// list is the fastest mix for its error.
std::vector<Move> moves_by_price(const LayerCosts& costs);

}  // namespace twinrun
