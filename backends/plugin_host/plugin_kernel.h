#pragma once

#include "backends/plugin_host/description.h"
#include "backends/plugin_host/plugin_device.h"
#include "runtime/graph/op_registry.h"

namespace twinrun::plugin_host {

/// A plug-in, opened with one set of options.
struct Instance {
  const TwinrunPlugin& plugin;
  void* state;
  const OpRegistry& ops;
  /// Null for one that works in host memory.
  std::unique_ptr<const PluginDevice> device;
};

/// Has the plug-in compile a node that it has taken, or a group of such nodes.
Kernel make_plugin_kernel(const Instance& instance, const Node& node, std::string name, const HostInputs& host_inputs);

}  // namespace twinrun::plugin_host
