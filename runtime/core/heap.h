#pragma once

namespace twinrun {

/// Gives the heap's free pages back to the system. Any thread may call it.
void trim_heap();

}  // namespace twinrun
