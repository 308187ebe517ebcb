// Bounds on the memory and the time that a model may take, and cancellation.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#pragma GCC visibility push(default)
namespace twinrun {

/// Work that goes past a limit ends with StoppedError. 0 sets no limit.
struct Limits {
  /// Bytes of tensors and packed weights that are held at one time.
  size_t max_memory = 0;
  /// Seconds. Looked at between steps, between the turns of a loop, and inside the interpreter's matmuls.
  double timeout = 0;
  /// Asked at the same places, on the thread that made the call. True stops the work.
  std::function<bool()> cancelled;
};

/// While it lives, its limits bind all that this thread asks of Twinrun: loading, compiling, running and verifying.
/// Scopes nest. `limits` must outlive it.
class LimitScope {
 public:
  explicit LimitScope(const Limits& limits);
  explicit LimitScope(Limits&&) = delete;
  ~LimitScope();
  LimitScope(const LimitScope&) = delete;
  LimitScope& operator=(const LimitScope&) = delete;

 private:
  std::unique_ptr<class Watch> watch_;
};

}  // namespace twinrun
#pragma GCC visibility pop
