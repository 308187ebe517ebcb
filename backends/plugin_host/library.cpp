#include "backends/plugin_host/library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun::plugin_host {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "twinrun-";

bool is_name(const char* text) {
  return text != nullptr && *text != 0 &&
         std::string_view(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

bool is_complete(const TwinrunPlugin& p) {
  const TwinrunDevice* d = p.device;
  const bool has_device_functions = d == nullptr || (d->allocate != nullptr && d->release != nullptr &&
                                                     d->write != nullptr && d->read != nullptr && d->wait != nullptr);
  if (d != nullptr && p.abi >= 2 && (d->part == nullptr) != (d->copy == nullptr)) return false;
  return p.description != nullptr && p.open != nullptr && p.offer != nullptr && p.compile != nullptr &&
         p.run != nullptr && p.release != nullptr && has_device_functions;
}

/// The library in lib/ that holds this code, or the program in bin/ that links it statically.
fs::path own_file() {
  Dl_info ignored;
  link_map* loaded = nullptr;
  dladdr1(kPrefix.data(), &ignored, reinterpret_cast<void**>(&loaded), RTLD_DL_LINKMAP);
  std::error_code absent;
  return fs::canonical(*loaded->l_name != 0 ? loaded->l_name : "/proc/self/exe", absent);
}

}  // namespace

fs::path installation_prefix() { return own_file().parent_path().parent_path(); }

std::map<std::string, fs::path> installed_plugins() {
  const char* listed = std::getenv("TWINRUN_PLUGIN_PATH");
  std::vector<std::string> folders = split(listed != nullptr ? listed : "", ':');
  folders.push_back(installation_prefix() / TWINRUN_PLUGIN_FOLDER);

  std::error_code absent;
  std::map<std::string, fs::path> files;
  for (const fs::path folder : folders) {
    if (!folder.is_absolute()) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
      const fs::path& file = entry.path();
      const std::string stem = file.stem();
      if (stem.starts_with(kPrefix) && file.extension() == ".so") files.try_emplace(stem.substr(kPrefix.size()), file);
    }
  }
  return files;
}

const TwinrunPlugin& open_library(const fs::path& file) {
  // A bare name would be looked for on the system's paths.
  void* library = dlopen(fs::absolute(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw FileError(dlerror());
  const auto entry = reinterpret_cast<decltype(&twinrun_plugin)>(dlsym(library, "twinrun_plugin"));
  const TwinrunPlugin* plugin = entry != nullptr ? entry() : nullptr;
  if (plugin == nullptr) throw FileError("it has no function twinrun_plugin that returns a plug-in");
  if (plugin->abi < 1 || plugin->abi > TWINRUN_PLUGIN_ABI)
    throw FileError(message("it was built for ABI version {}, and this Twinrun has {}; upgrade Twinrun, or rebuild it",
                            plugin->abi, TWINRUN_PLUGIN_ABI));
  if (!is_name(plugin->name) || (plugin->alias != nullptr && !is_name(plugin->alias)))
    throw FileError("its name must be lower-case letters, digits and '_'");
  if (!is_complete(*plugin)) throw FileError("it leaves out its description or a function that is needed");
  return *plugin;
}

}  // namespace twinrun::plugin_host
