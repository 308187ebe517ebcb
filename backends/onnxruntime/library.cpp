#include "library.h"

#include <dlfcn.h>

#include "twinrun/plugin.hpp"

namespace twinrun::onnxruntime {
namespace {

namespace fs = std::filesystem;

/// That of ONNX Runtime 1.14, whose functions every later one has too.
constexpr uint32_t kApiVersion = 14;

fs::path file_at(const fs::path& place) {
  if (place.empty()) return "libonnxruntime.so.1";
  if (!fs::is_directory(place)) return fs::absolute(place);
  for (const char* below : {".", "capi", "lib"}) {
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(place / below, absent)) {
      const fs::path& file = entry.path();
      if (file.filename().string().starts_with("libonnxruntime.so")) return fs::absolute(file);
    }
  }
  throw std::runtime_error("'" + place.string() + "' holds no libonnxruntime.so");
}

}  // namespace

Library::Library(const fs::path& place) {
  const fs::path wanted = file_at(place);
  void* library = dlopen(wanted.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    throw std::runtime_error(std::string(dlerror()) + "; name the library with --option onnxruntime.library=FILE");
  void* entry = dlsym(library, "OrtGetApiBase");
  plugin::require(entry != nullptr, "'" + wanted.string() + "' is not ONNX Runtime's library, libonnxruntime.so");
  Dl_info found{};
  file = dladdr(entry, &found) != 0 ? found.dli_fname : wanted.string();
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  version = base->GetVersionString();
  api_ = base->GetApi(kApiVersion);
  plugin::require(api_ != nullptr, "it needs ONNX Runtime 1.14 or later, not " + version);
  constexpr uint32_t kFirstWithBuildInfo = 15;
  const OrtApi* newer = version.starts_with("1.14.") ? nullptr : base->GetApi(kFirstWithBuildInfo);
  plugin::require(newer == nullptr || !std::string_view(newer->GetBuildInfoString()).starts_with("Twinrun"),
                  "'" + file + "' is Twinrun's stand-in, and not ONNX Runtime itself");
}

void Library::check(OrtStatus* status) const {
  if (status == nullptr) return;
  std::string text = api_->GetErrorMessage(status);
  api_->ReleaseStatus(status);
  std::ranges::replace(text, '\n', ' ');
  throw std::runtime_error(text);
}

}  // namespace twinrun::onnxruntime
