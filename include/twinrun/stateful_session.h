#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "twinrun/session.h"

#pragma GCC visibility push(default)
namespace twinrun {

/// From the name of an output to the name of the input that takes its value in the next run.
using Bindings = std::map<std::string, std::string>;

/// A session that carries values from run to run, such as a KV cache. An output that is its input with something
/// concatenated to it grows in place, so a run copies only what is new.
///
/// One thread at a time may use it. A copy shares the compiled model, and goes its own way from the present state.
class StatefulSession {
 public:
  StatefulSession(Model model, const Bindings& bindings, const SessionOptions& options = {});

  /// Those that are not bound.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// As `Session::notices`.
  const std::vector<std::string>& notices() const;

  /// A bound input without a state starts as zeros. Where the model leaves one of its sizes open, it takes that of the
  /// same name among `inputs`, or else 0. A run that fails leaves the state as it was.
  std::vector<Value> run(const Inputs& inputs);

  /// A copy of what a bound input will get in the next run. Throws UsageError while there is none.
  Tensor state(std::string_view input) const;
  void set_state(std::string_view input, const Tensor& value);
  void reset();

 private:
  friend struct Internals;
  struct Impl;
  std::shared_ptr<const Impl> impl_;
  std::vector<Value> states_;
};

}  // namespace twinrun
#pragma GCC visibility pop
