// A public header that is the first to name one of these would export it. Their own files are given this before it.
#pragma once

namespace twinrun {
struct Internals;
struct TensorStorage;
class Watch;
}  // namespace twinrun
