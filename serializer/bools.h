#pragma once

#include "runtime/core/elements.h"

namespace twinrun {

/// Some writers store true as 255, which is no valid C++ bool. A tensor of another type is returned as it is.
inline Tensor with_valid_bools(const Tensor& tensor) {
  return tensor.dtype() == DType::boolean ? tensor_from_ints(DType::boolean, tensor.shape(), to_ints(tensor)) : tensor;
}

}  // namespace twinrun
