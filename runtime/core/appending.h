#pragma once

#include "twinrun/tensor.h"

namespace twinrun {

/// `head` and then `tail` along axis 0, for types of whole bytes. If `head` is itself such a result, and nothing has
/// been appended to it yet, the result shares its memory and only `tail` is copied. No tensor's elements ever change.
Tensor appended(const Tensor& head, const Tensor& tail);

}  // namespace twinrun
