// How a failure crosses the C interface.
#pragma once

#include <onnxruntime_c_api.h>

#include <stdexcept>
#include <string>

#include "runtime/core/text.h"

struct OrtStatus {
  OrtErrorCode code;
  std::string message;
};

namespace twinrun::c_api {

/// For a failure whose code does not follow from its class.
struct Failure : std::runtime_error {
  Failure(OrtErrorCode error_code, const std::string& text) : std::runtime_error(text), code(error_code) {}
  OrtErrorCode code;
};

OrtStatus* make_status(OrtErrorCode code, const char* text) noexcept;
/// Inside a catch block.
OrtStatus* status_of_exception() noexcept;

/// For the arguments that ONNX Runtime checks too.
template <class T>
T& required(T* argument) {
  if (argument == nullptr) throw Failure(ORT_INVALID_ARGUMENT, "an argument is null");
  return *argument;
}

/// `body` has no captures and returns nothing. What it throws becomes the status.
template <class... Arguments, class Body>
void serve(OrtStatus* (*&slot)(Arguments...) noexcept, Body /*body*/) {
  slot = [](Arguments... arguments) noexcept -> OrtStatus* {
    try {
      Body{}(arguments...);
      return nullptr;
    } catch (...) {
      return status_of_exception();
    }
  };
}

/// For a function that returns no status, and so does nothing if memory runs out.
template <class... Arguments, class Body>
void serve(void (*&slot)(Arguments...), Body /*body*/) {
  slot = [](Arguments... arguments) noexcept {
    try {
      Body{}(arguments...);
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  };
}

/// For settings that only steer ONNX Runtime's own speed, memory or logs.
template <class... Slots>
void accept(Slots&... slots) {
  ((slots = [](auto...) noexcept -> OrtStatus* { return nullptr; }), ...);
}

template <class... Objects>
void serve_by_delete(void (*&... slots)(Objects*)) {
  ((slots = [](Objects* object) { delete object; }), ...);
}

}  // namespace twinrun::c_api
