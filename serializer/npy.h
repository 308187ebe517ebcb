// NumPy's .npy files. Errors do not name the file.
#pragma once

#include <string>
#include <string_view>

#include "twinrun/tensor.h"

namespace twinrun {

/// Takes every header version, both byte orders, Fortran order, and both kinds of string.
Tensor parse_npy(std::string_view bytes);

/// Whether NumPy has a type for it: it has none for bfloat16 and the types of 8-bit floats and below.
bool npy_can_hold(DType dtype);
std::string serialize_npy(const Tensor& tensor);

}  // namespace twinrun
