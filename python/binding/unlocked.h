// Lets other Python threads run during a call, and lets Ctrl-C end it.
#pragma once

#include <atomic>

#include "binding.h"

namespace twinrun::python {

struct RunOptions {
  std::atomic<bool> terminate = false;
  double timeout = 0;
};

/// Python runs signal handlers only on its main thread, and only with the interpreter's lock.
class Signals {
 public:
  static void set_main_thread(unsigned long id) { main_thread = id; }

  /// Whether a handler has raised an exception. Takes the lock a few times a second.
  bool poll();
  void rethrow() const {
    if (raised_) throw nb::python_error(*raised_);
  }

 private:
  static inline unsigned long main_thread = 0;
  bool is_main_ = PyThread_get_thread_ident() == main_thread;
  int64_t next_poll_ms_ = 0;
  std::optional<nb::python_error> raised_;
};

template <class Work>
auto unlocked(const Work& work, const RunOptions* options = nullptr) {
  Signals signals;
  const Limits limits{.timeout = options != nullptr ? options->timeout : 0,
                      .cancelled = [&] { return (options != nullptr && options->terminate) || signals.poll(); }};
  try {
    const nb::gil_scoped_release released;
    const LimitScope scope(limits);
    return work();
  } catch (const Error&) {
    signals.rethrow();
    throw;
  }
}

}  // namespace twinrun::python
