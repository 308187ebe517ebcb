// Short ways to make and read values, and to catch errors.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "twinrun/twinrun.h"

namespace twinrun {

using Floats = std::vector<float>;

inline Tensor floats(const Floats& values) { return Tensor::of({std::ssize(values)}, values); }
inline Tensor ints(const std::vector<int64_t>& values) { return Tensor::of({std::ssize(values)}, values); }

inline Floats floats_of(const Value& value) {
  const std::span<const float> values = value.tensor().values<float>();
  return {values.begin(), values.end()};
}

template <class Expected>
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace twinrun
