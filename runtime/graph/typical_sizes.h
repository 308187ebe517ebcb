#pragma once

#include <span>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

/// For each element, how large its neighbours are: the least among the median magnitudes of the whole tensor, and of
/// each slice through the element, such as its row or its channel. So no large channel or mask raises another's size.
/// Zeros and what is not finite do not count.
std::vector<double> typical_sizes(std::span<const double> values, const Shape& shape);

}  // namespace twinrun
