#pragma once

#include "libonnxruntime/api/memory.h"
#include "twinrun/value.h"

/// Copies share their elements.
struct OrtValue {
  twinrun::Value value;
  OrtMemoryInfo memory;
};

namespace twinrun::c_api {

/// Its numbers are not initialized. The allocator must outlive it, unless that is one of this library's.
Tensor allocate_tensor(OrtAllocator* allocator, DType dtype, Shape shape);

}  // namespace twinrun::c_api
