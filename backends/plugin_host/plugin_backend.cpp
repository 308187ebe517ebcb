#include "backends/plugin_host/plugin_backend.h"

#include <algorithm>

#include "backends/common/device_plan/device_plan.h"
#include "backends/common/simplifications.h"
#include "backends/plugin_host/description.h"
#include "backends/plugin_host/plugin_kernel.h"
#include "runtime/execution/plan.h"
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
  Part part;
  ErrorPattern error_pattern;
};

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

  std::vector<RewritePass> rewrites(const Precisions& precisions) const override {
    if (is_opaque()) return {};
    if (takes_fused_plan()) return device_plan([this](const Node& node) { return part_of(node); }, precisions);
    return {simplifications([this](const Node& node) { return node.def->is_view || ask(node).refusal.empty(); })};
  }

  bool computes_in(Arithmetic arithmetic) const override {
    return arithmetic == Arithmetic::f32 || (arithmetic == Arithmetic::f16 && takes_fused_plan());
  }

  const Device* device() const override { return instance_.device.get(); }

  Grouping grouping(const KernelRequest& request) const override {
    if (request.algorithm() == "reference") return Grouping::refused;
    if (is_group(request.node())) return takes_fused_plan() ? Grouping::alone : Grouping::refused;
    return own_kernel(request) ? Grouping::alone : ask(request.node()).grouping;
  }

  Offer make_kernel(const KernelRequest& request) const override {
    const Node& node = request.node();
    if (request.algorithm() == "reference") return refuse("the reference kernel is forced");
    if (is_partition(node)) {
      const Answer last = ask(request.graph_attr("body").nodes().back());
      if (request.string_attr("backend") != name()) return refuse("{}", last.refusal);
      Kernel kernel = make_plugin_kernel(instance_, node, last.kernel, nullptr);
      for (const Node& member : request.graph_attr("body").nodes()) {
        if (member.def->flops && !is_opaque())
          kernel.error_pattern = loosest_of(kernel.error_pattern, ask(member).error_pattern);
      }
      return kernel;
    }
    if (std::optional<Kernel> own = own_kernel(request)) return *own;
    if (is_group(node)) return group_kernel(request);
    const Answer answer = ask(node);
    if (!answer.refusal.empty()) return refuse("{}", answer.refusal);
    Kernel kernel =
        make_plugin_kernel(instance_, node, answer.kernel, [&](const Node&) { return answer.part.host_inputs; });
    kernel.error_pattern = answer.error_pattern;
    return kernel;
  }

 private:
  bool takes_fused_plan() const { return plugin_.abi >= 2 && plugin_.takes_fused_plan != 0; }

  Part part_of(const Node& node) const {
    // Only its first input is data.
    if (node.def->is_view && obstacle_of(node).empty())
      return {node.input(0)->type.dims && node.output()->type.dims && bit_width(node.output()->type.dtype) >= 8
                  ? Role::view
                  : Role::alone,
              ~uint64_t{1}};
    return ask(node).part;
  }

  /// It has the name of its core, or else of the last of its nodes that does the most.
  Offer group_kernel(const KernelRequest& request) const {
    if (!takes_fused_plan()) return refuse("it takes no fused plan");
    Answer lead;
    for (const Node& member : request.graph_attr("body").nodes()) {
      if (member.def->is_view) continue;
      const Answer answer = ask(member);
      if (!answer.refusal.empty()) return refuse("{}", answer.refusal);
      if (answer.part.role >= lead.part.role) lead = answer;
    }
    Kernel kernel = make_plugin_kernel(instance_, request.node(), lead.kernel,
                                       [this](const Node& member) { return part_of(member).host_inputs; });
    kernel.error_pattern = lead.error_pattern;
    return kernel;
  }

  /// For a node that costs nothing in a run. A view stays where its input is.
  std::optional<Kernel> own_kernel(const KernelRequest& request) const {
    if (is_opaque()) return std::nullopt;
    if (request.terms().is_size_arithmetic) return Kernel{.name = std::string(kShapesKernel)};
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
    const bool has_role = offer.grouping >= TWINRUN_AS_VIEW && offer.grouping <= TWINRUN_AS_PRODUCT;
    const uint64_t host_inputs = instance_.device && !is_opaque() ? offer.host_inputs : 0;
    answer.part = {
        has_role ? static_cast<Role>(offer.grouping - TWINRUN_AS_VIEW + static_cast<int>(Role::view)) : Role::alone,
        host_inputs};
    if (host_inputs == 0 && offer.grouping == TWINRUN_IN_CHAINS) answer.grouping = Grouping::chains;
    if (host_inputs == 0 && offer.grouping == TWINRUN_IN_PARTITIONS) answer.grouping = Grouping::partitions;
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
