#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)
namespace twinrun {

/// The base of everything that Twinrun throws. `what()` is one line that names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file is missing, damaged or cannot be written.
class FileError : public Error {
 public:
  using Error::Error;
};

/// A model is invalid, uses something unsupported, or one of its nodes cannot take the values that reach it.
class ModelError : public Error {
 public:
  using Error::Error;
};

/// The caller gave a wrong name, type, shape or option.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// The work was cancelled, or went past one of its `Limits`.
class StoppedError : public Error {
 public:
  using Error::Error;
};

}  // namespace twinrun
#pragma GCC visibility pop
