// All that libonnxruntime.so holds. It needs only the C library, and opens Twinrun's when it is first asked, so it
// costs nothing in a process that never asks.
#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <cstdio>

#include "libonnxruntime/own_path.h"

namespace {

struct Places {
  /// There the Python package has the copy whose C++ runtime does not clash with a program's own.
  OwnPath in_build_folder{TWINRUN_PREFIX "python/twinrun/lib/" TWINRUN_LIBRARY};
  OwnPath installed{TWINRUN_PREFIX "lib/" TWINRUN_LIBRARY};
};

/// Another library's initializer may ask before this one's has run.
const Places& places() {
  static const Places found;
  return found;
}

[[gnu::constructor]] void find_places() { places(); }

const OrtApiBase* open_twinrun() {
  void* library = dlopen(places().in_build_folder.text, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) library = dlopen(places().installed.text, RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "twinrun_onnxruntime_api") : nullptr;
  if (entry != nullptr) return reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  fprintf(stderr, "twinrun: %s\ntwinrun: link to libonnxruntime.so where it is installed; a copy cannot work\n",
          dlerror());
  return nullptr;
}

// Clients do not expect a null base, but they do expect a version to be refused.
constexpr OrtApiBase kUnavailable{[](uint32_t) noexcept -> const OrtApi* { return nullptr; },
                                  []() noexcept { return "0.0.0"; }};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

[[gnu::visibility("default")]] const OrtApiBase* OrtGetApiBase() noexcept {
  const OrtApiBase* base = open_twinrun();
  return base != nullptr ? base : &kUnavailable;
}

// The bindings for C# and Java look this up too.
// NOLINTNEXTLINE(readability-identifier-naming)
OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions* /*options*/, int /*use_arena*/) noexcept {
  return nullptr;
}
}
#pragma GCC visibility pop
