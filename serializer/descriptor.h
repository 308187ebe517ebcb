// The system's file descriptors and errors, for the code that reads and writes files.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {

/// Throws FileError, such as "cannot read 'a.npy': Permission denied".
[[noreturn]] inline void fail_to(std::string_view action, const std::filesystem::path& file, int error = errno) {
  throw FileError(message("cannot {} '{}': {}", action, file.string(), std::generic_category().message(error)));
}

/// Closes its descriptor, which is negative if opening failed.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }

 private:
  int number_;
};

}  // namespace twinrun
