// The backend `opencl`, also named `gpu`.
#include "operators.h"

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
        device_(chosen_, option(options, "cache", ProgramCache::default_folder())) {
    for (const auto add : {add_moving_operators, add_products, add_row_operators, add_window_operators})
      add(operators_);
  }

  Device& device() { return device_; }

  plugin::Settings details() const {
    plugin::Settings details{{"device", chosen_.description}};
    for (size_t i = 0; i < devices_.size(); ++i) details["device " + std::to_string(i)] = devices_[i].description;
    return details;
  }

  Offer offer(const plugin::GraphView& graph) const {
    for (const TwinrunTensor& value : std::span(graph.raw().values, graph.raw().value_count))
      require(value.rank <= kMostRank, "it takes up to eight axes");
    const auto found = operators_.find(graph.node().op());
    return found != operators_.end() ? found->second.offer(graph.node()) : offer_link(graph.node());
  }

  plugin::Kernel compile(const plugin::GraphView& graph) {
    const auto found = operators_.find(graph.node().op());
    if (found == operators_.end()) return compile_chain(device_, graph);
    return [this, run = found->second.run](const plugin::Call& call) {
      require(call.node().output().rank >= 0, "the shape of its result is not known");
      run(device_, call.node());
    };
  }

 private:
  std::vector<ListedDevice> devices_;
  ListedDevice chosen_;
  Device device_;
  Operators operators_;
};

}  // namespace
}  // namespace twinrun::opencl

const TwinrunPlugin* twinrun_plugin() {
  using twinrun::opencl::Backend;
  static const TwinrunPlugin plugin = [] {
    TwinrunPlugin made =
        twinrun::plugin::make_plugin<Backend>("opencl", "a GPU or another OpenCL device, with CLBlast");
    made.alias = "gpu";
    made.device = twinrun::plugin::make_device<Backend>();
    return made;
  }();
  return &plugin;
}
