#pragma once

#include "runtime/execution/kernel.h"

namespace twinrun::fuzzing {

/// Has the kernel write to poisoned memory between guard bytes. A write past either end throws, and an element that
/// is never written keeps a value that no comparison passes.
void add_guards(Kernel& kernel);

}  // namespace twinrun::fuzzing
