// NumPy saves float64 and the platform's integers unless it is told otherwise, so files often differ from the model.
#pragma once

#include "twinrun/model.h"

namespace twinrun {

/// Whether these are two different types of floats, or of integers.
bool is_convertible(DType from, DType to);

/// Rounds floats. Throws UsageError for a value that is out of the range of the port's type.
Tensor convert_input(const Tensor& tensor, const Port& port);

}  // namespace twinrun
