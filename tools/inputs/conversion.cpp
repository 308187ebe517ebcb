#include "tools/inputs/conversion.h"

#include <cmath>

#include "runtime/core/dtype.h"
#include "runtime/core/elements.h"
#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {

bool is_convertible(DType from, DType to) {
  return from != to && (kFloats.contains({from, to}) || kIntegers.contains({from, to}));
}

Tensor convert_input(const Tensor& tensor, const Port& port) {
  Tensor result = converted(tensor, port.dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double before = get_double(tensor, i), after = get_double(result, i);
    if (is_float(port.dtype) ? std::isfinite(before) == std::isfinite(after) : before == after) continue;
    throw UsageError(message("the input '{}' is {} in its file, and its value {} does not fit in {}", port.name,
                             tensor.dtype(), before, port.dtype));
  }
  return result;
}

}  // namespace twinrun
