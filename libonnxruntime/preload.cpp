// `twinrun exec` preloads this with entry.cpp. That alone serves programs that are linked to ONNX Runtime. Others open
// it by a path of their own, and get Twinrun's here.
#include <dlfcn.h>

#include <cstring>

#include "libonnxruntime/own_path.h"

namespace {

bool names_onnxruntime(const char* path) {
  const char* slash = strrchr(path, '/');
  const char* name = slash != nullptr ? slash + 1 : path;
  if (strncmp(name, "lib", 3) == 0) name += 3;
  constexpr size_t kLength = sizeof("onnxruntime.so") - 1;
  return strncmp(name, "onnxruntime.so", kLength) == 0 && (name[kLength] == 0 || name[kLength] == '.');
}

using Opener = void* (*)(const char*, int) noexcept;

[[gnu::noinline]] void* open_stand_in(Opener open, const char* path, int flags) noexcept {
  // The program may go on to open a library that needs this one by name, as Java's binding does.
  if (open(path, RTLD_LAZY | RTLD_LOCAL) == nullptr) dlerror();
  return open(OwnPath("../onnxruntime/libonnxruntime.so").text, flags);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
[[gnu::visibility("default")]] void* dlopen(const char* path, int flags) noexcept {
  const auto open = reinterpret_cast<Opener>(dlsym(RTLD_NEXT, "dlopen"));
  if (path != nullptr && names_onnxruntime(path)) return open_stand_in(open, path, flags);
  // The loader searches the run path of the library that the call returns to.
  [[clang::musttail]] return open(path, flags);
}

// AddressSanitizer would end a program in which any library is loaded before its own.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
const char* __asan_default_options() { return "verify_asan_link_order=0"; }
}
#pragma GCC visibility pop
