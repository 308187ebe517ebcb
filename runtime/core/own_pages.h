// Weights that were read into pages of their own, which can go back to the system bit by bit while they are packed.
#pragma once

#include <memory>

#include "twinrun/tensor.h"

namespace twinrun {

/// `data` starts an anonymous mapping that `owner` keeps, and that nothing else refers to.
Tensor in_own_pages(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner);

/// For bytes that will not be read again. It does nothing unless this is the last tensor in such pages.
void discard_bytes(const Tensor& tensor, size_t begin, size_t end);

}  // namespace twinrun
