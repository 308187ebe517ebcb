// Proves, from the weights alone, that values are finite and not huge in every run. A weight of 0 then really removes
// them. The bounds also hold where any value on the way is replaced by 0.
#pragma once

#include <cmath>
#include <unordered_map>

#include "runtime/graph/graph.h"

namespace twinrun::cpu {

struct Magnitude {
  /// No element is larger. Infinite if nothing is known, and then an element may be NaN too.
  double most = INFINITY;
  /// Unless it is null, the bound needs a finite largest number in each row of this attention mask.
  Wire* mask = nullptr;

  bool is_bounded() const { return std::isfinite(most); }
};

class Magnitudes {
 public:
  /// It reads the weights of every layer whose data is bounded.
  explicit Magnitudes(const Graph& graph);

  Magnitude of(const Wire* wire);
  /// Of a FusedAttention's scores before its mask is added. It is bounded only if the values are too.
  Magnitude of_scores(const Node& attention);

 private:
  Magnitude of_result(const Node& node);
  Magnitude of_matmul(const Node& matmul);
  Magnitude of_normalization(const Node& norm);

  std::unordered_map<const Wire*, Magnitude> known_;
};

}  // namespace twinrun::cpu
