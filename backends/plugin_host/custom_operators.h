#pragma once

#include "runtime/graph/op_registry.h"
#include "twinrun/plugin.h"

namespace twinrun::plugin_host {

/// Adds all of the plug-in's operators, or throws and adds none. The plug-in must stay loaded.
void add_custom_operators(const TwinrunPlugin& plugin, OpRegistry& ops);

}  // namespace twinrun::plugin_host
