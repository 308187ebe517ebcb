// Finds and opens the shared libraries of plug-ins.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "twinrun/plugin.h"

namespace twinrun::plugin_host {

/// The folder above that of the library, or of a program that links it statically.
std::filesystem::path installation_prefix();

/// The files named twinrun-NAME.so, by NAME, in the folders of TWINRUN_PLUGIN_PATH and then in the installation's.
/// A relative folder is left out, so that no command depends on where it is run.
std::map<std::string, std::filesystem::path> installed_plugins();

/// The library stays loaded. Throws FileError for one that is no plug-in for this Twinrun.
const TwinrunPlugin& open_library(const std::filesystem::path& file);

}  // namespace twinrun::plugin_host
