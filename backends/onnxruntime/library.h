#pragma once

#include <onnxruntime_c_api.h>

#include <filesystem>
#include <memory>
#include <string>

namespace twinrun::onnxruntime {

/// The user's copy of ONNX Runtime, which stays loaded.
class Library {
 public:
  /// `place` is the library, or a folder that holds it, such as that of the Python package. If it is empty, the system
  /// finds one.
  explicit Library(const std::filesystem::path& place);

  const OrtApi* operator->() const { return api_; }
  /// Throws with a status's message, on one line.
  void check(OrtStatus* status) const;

  /// Calls a function whose last parameter gives an object, and owns that.
  template <class T, class Create, class... Arguments>
  std::shared_ptr<T> make(void (*release)(T*), Create create, Arguments... arguments) const {
    T* object = nullptr;
    check(create(arguments..., &object));
    return {object, release};
  }

  std::string file, version;

 private:
  const OrtApi* api_;
};

}  // namespace twinrun::onnxruntime
