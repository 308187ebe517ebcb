#pragma once

#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

/// A path from the folder in which this library really lies, whatever link it was loaded through. If that link is a
/// relative one, make it before the program can change its working folder.
struct OwnPath {
  explicit OwnPath(const char* relative) noexcept {
    static const char kInThisLibrary = 0;
    Dl_info library;
    if (dladdr(&kInThisLibrary, &library) == 0 || realpath(library.dli_fname, text) == nullptr) return;
    char* name = strrchr(text, '/') + 1;
    snprintf(name, text + sizeof(text) - name, "%s", relative);
  }

  char text[PATH_MAX] = "/";
};
