// How a rewrite has made a convolution's filters from those of the model. A kernel that needs them again after packing
// keeps this in place of a copy, and so shares its memory with the model and with other sessions.
#pragma once

#include <span>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

struct FilterRecipe {
  /// The one that `attached_to` has left in these filters, or else one that gives them as they are.
  static FilterRecipe of(const Tensor& filters);

  FilterRecipe times(std::span<const double> more_factors) const;
  /// In float32.
  Tensor make() const;
  /// `made` as a tensor that holds this recipe for as long as it holds its elements.
  Tensor attached_to(Tensor made) const;

  /// In float32 or in 16 bits.
  Tensor stored;
  /// One for each filter.
  std::vector<double> factors;
};

}  // namespace twinrun
