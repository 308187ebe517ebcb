#pragma once

#include <map>
#include <memory>

#include "runtime/execution/backend.h"
#include "twinrun/plugin.h"

namespace twinrun::plugin_host {

/// The keys come without the plug-in's name. Throws UsageError if it cannot run here, or refuses an option.
std::shared_ptr<const Backend> open_backend(const TwinrunPlugin& plugin,
                                            const std::map<std::string, std::string>& options, const OpRegistry& ops);

}  // namespace twinrun::plugin_host
