#include "backends/plugin_host/plugin_backend.h"

#include <algorithm>

#include "backends/common/simplifications.h"
#include "backends/plugin_host/description.h"
#include "backends/plugin_host/plugin_kernel.h"
#include "runtime/core/shape.h"
#include "runtime/graph/partition.h"
#include "twinrun/error.h"

namespace twinrun::plugin_host {
namespace {

ErrorPattern loosest_of(const ErrorPattern& a, const ErrorPattern& b) {
  return {std::max(a.reach, b.reach), std::max(a.most_ratio, b.most_ratio), std::max(a.growth, b.growth),
          std::max(a.block, b.block)};
}

/// What a plug-in has said to a node.
struct Answer {
  std::string refusal, kernel;
  Grouping grouping = Grouping::refused;
  uint64_t host_inputs = 0;
  ErrorPattern error_pattern;
};

/// The runtime works these out once for each input shape, so no plug-in needs kernels for them.
bool is_shape_arithmetic(const KernelRequest& request) {
  constexpr int64_t kMostElements = 64;
  const auto is_small = [](const Wire* wire) {
    const std::optional<Shape> shape = wire != nullptr ? wire->type.shape() : Shape{};
    return shape && element_count(*shape) <= kMostElements;
  };
  return request.node().def->reads_only_shapes ||
         (request.depends_on_shapes_only() && std::ranges::all_of(request.node().outputs, is_small));
}

class PluginBackend final : public Backend {
 public:
  PluginBackend(const TwinrunPlugin& plugin, void* state, const OpRegistry& ops)
      : plugin_(plugin),
        instance_{plugin, state, ops,
                  plugin.device != nullptr ? std::make_unique<PluginDevice>(plugin, state) : nullptr} {}

  std::string name() const override { return plugin_.name; }

  BackendInfo info() const override {
    BackendInfo info{name(), true, plugin_.description};
    const TwinrunSetting* detail = plugin_.details != nullptr ? plugin_.details(instance_.state) : nullptr;
    for (; detail != nullptr && detail->key != nullptr; ++detail) info.details[detail->key] = detail->value;
    return info;
  }

  bool is_opaque() const override { return plugin_.is_opaque != 0; }
  std::string cautious_option() const override {
    return plugin_.cautious_option != nullptr ? message("{}.{}", name(), plugin_.cautious_option) : "";
  }

  std::vector<RewritePass> rewrites(const Precisions& /*precisions*/) const override {
    if (is_opaque()) return {};
    return {simplifications([this](const Node& node) { return node.def->is_view || ask(node).refusal.empty(); })};
  }

  Grouping grouping(const KernelRequest& request) const override {
    if (request.algorithm() == "reference") return Grouping::refused;
    return own_kernel(request) ? Grouping::alone : ask(request.node()).grouping;
  }

  Offer make_kernel(const KernelRequest& request) const override {
    const Node& node = request.node();
    if (request.algorithm() == "reference") return refuse("the reference kernel is forced");
    if (is_partition(node)) {
      const Answer last = ask(request.graph_attr("body").nodes().back());
      if (request.string_attr("backend") != name()) return refuse("{}", last.refusal);
      Kernel kernel = make_plugin_kernel(instance_, node, last.kernel, 0);
      for (const Node& member : request.graph_attr("body").nodes()) {
        if (member.def->flops && !is_opaque())
          kernel.error_pattern = loosest_of(kernel.error_pattern, ask(member).error_pattern);
      }
      return kernel;
    }
    if (std::optional<Kernel> own = own_kernel(request)) return *own;
    const Answer answer = ask(node);
    if (!answer.refusal.empty()) return refuse("{}", answer.refusal);
    Kernel kernel = make_plugin_kernel(instance_, node, answer.kernel, answer.host_inputs);
    kernel.error_pattern = answer.error_pattern;
    return kernel;
  }

 private:
  /// For a node that costs nothing in a run. A view stays where its input is.
  std::optional<Kernel> own_kernel(const KernelRequest& request) const {
    if (is_opaque()) return std::nullopt;
    if (is_shape_arithmetic(request)) return Kernel{.name = "shapes"};
    if (!request.node().def->is_view || !obstacle_of(request.node()).empty()) return std::nullopt;
    Kernel view{.name = "view", .prepare = [](const PrepareContext&) { return Prepared{.shares_input = 0}; }};
    if (instance_.device && request.is_on_device(0)) {
      view.input_spaces = {view.output_space = MemorySpace::device};
      view.device = instance_.device.get();
    }
    return view;
  }

  Answer ask(const Node& node) const {
    if (const std::string obstacle = obstacle_of(node); !obstacle.empty()) return {obstacle};
    if (node.def->is_random) return {"only Twinrun's own kernels can draw its random numbers"};
    if (node.has_subgraphs() && !is_opaque()) return {"it has a subgraph"};
    Description description(node);
    description.allow_export(instance_.ops);
    TwinrunOffer offer{};
    if (const char* reason = plugin_.offer(instance_.state, &description.graph(), &offer))
      return {*reason != 0 ? reason : "it gives no reason"};
    Answer answer{.kernel = offer.kernel != nullptr ? offer.kernel : name(), .grouping = Grouping::alone};
    const TwinrunErrorPattern& pattern = offer.error_pattern;
    answer.error_pattern = loosest_of({}, {pattern.reach, pattern.most_ratio, pattern.growth, pattern.block});
    if (instance_.device && !is_opaque()) answer.host_inputs = offer.host_inputs;
    if (answer.host_inputs == 0 && offer.grouping == TWINRUN_IN_CHAINS) answer.grouping = Grouping::chains;
    if (answer.host_inputs == 0 && offer.grouping == TWINRUN_IN_PARTITIONS) answer.grouping = Grouping::partitions;
    return answer;
  }

  const TwinrunPlugin& plugin_;
  Instance instance_;
};

}  // namespace

std::shared_ptr<const Backend> open_backend(const TwinrunPlugin& plugin,
                                            const std::map<std::string, std::string>& options, const OpRegistry& ops) {
  std::vector<TwinrunSetting> settings;
  settings.reserve(options.size());
  for (const auto& [key, value] : options) settings.push_back({key.c_str(), value.c_str()});
  void* state = nullptr;
  if (const char* failure = plugin.open(settings.data(), settings.size(), &state))
    throw UsageError(message("the {} backend cannot run: {}", plugin.name, failure));
  return std::make_shared<PluginBackend>(plugin, state, ops);
}

}  // namespace twinrun::plugin_host
