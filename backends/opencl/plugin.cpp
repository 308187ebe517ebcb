// The backend `opencl`, also named `gpu`.
#include "device.h"

namespace twinrun::opencl {
namespace {

std::string option(const plugin::Settings& options, const std::string& key, const std::string& fallback) {
  for (const auto& [given, value] : options)
    require(given == "device" || given == "cache", "it has the options device and cache, but no '" + given + "'");
  return options.contains(key) ? options.at(key) : fallback;
}

class Backend {
 public:
  explicit Backend(const plugin::Settings& options)
      : devices_(list_devices()),
        chosen_(choose_device(devices_, option(options, "device", ""))),
        device_(chosen_, option(options, "cache", ProgramCache::default_folder())) {}

  Device& device() { return device_; }

  plugin::Settings details() const {
    plugin::Settings details{{"device", chosen_.description}};
    for (size_t i = 0; i < devices_.size(); ++i) details["device " + std::to_string(i)] = devices_[i].description;
    return details;
  }

  static plugin::Offer offer(const plugin::GraphView& graph) {
    plugin::Offer made = gpu::offer(graph);
    made.kernel += ".opencl";
    return made;
  }

  plugin::Kernel compile(const plugin::GraphView& graph) {
    return [this, step = std::make_shared<const gpu::Step>(graph, device_.hardware())](const plugin::Call& call) {
      const auto launches = step->launches(call);
      for (const gpu::Launch& launch : *launches) device_.start(launch, call);
    };
  }

 private:
  std::vector<ListedDevice> devices_;
  ListedDevice chosen_;
  Device device_;
};

}  // namespace
}  // namespace twinrun::opencl

const TwinrunPlugin* twinrun_plugin() {
  using twinrun::opencl::Backend;
  static const TwinrunPlugin plugin = [] {
    TwinrunPlugin made = twinrun::plugin::make_plugin<Backend>("opencl", "a GPU or another OpenCL device");
    made.alias = "gpu";
    made.device = twinrun::plugin::make_device<Backend>();
    made.takes_fused_plan = 1;
    return made;
  }();
  return &plugin;
}
