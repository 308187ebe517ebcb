// Lets a KV cache grow in place for a program that feeds each `present` back as `past` through plain `run`.
//
// The arrays are then views of one buffer, with the tokens outermost. That starts only once the program has been seen
// to let go of a cache after feeding it, so one that keeps its caches gets separate arrays.
#pragma once

#include "binding.h"

namespace twinrun::python {

struct HeldCache;

/// The caches of one run. It needs the interpreter's lock.
class FedCaches {
 public:
  FedCaches(const Session& session, nb::handle feed);

  /// Whether the run is to be `Session::run_growing`.
  bool grow() const { return grow_; }
  Inputs inputs() const;
  nb::list to_python(const std::vector<Value>& outputs, const std::vector<size_t>& positions) const;

 private:
  const Session* session_;
  nb::handle feed_;
  /// For each of the session's caches: the output that is fed to it, or null.
  std::vector<std::shared_ptr<const HeldCache>> fed_;
  bool grow_ = false;
};

}  // namespace twinrun::python
