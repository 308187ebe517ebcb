#include "backends/cpu/cpu_backend.h"

#include <algorithm>

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/machine.h"
#include "backends/cpu/onednn/algorithms.h"
#include "backends/cpu/rewrites/rewrites.h"
#include "runtime/graph/domains.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

const cpu::KernelTable& kernel_table() {
  static const cpu::KernelTable table = [] {
    cpu::KernelTable filled;
    cpu::add_all_kernels(filled);
    return filled;
  }();
  return table;
}

std::span<const cpu::Algorithm> algorithms_for(std::string_view op) {
  const auto found = kernel_table().by_operator().find(op);
  return found != kernel_table().by_operator().end() ? std::span(found->second) : std::span<const cpu::Algorithm>();
}

/// com.microsoft and plug-ins may reuse names of the standard and of ours for other operators, so theirs go by the full
/// name.
std::span<const cpu::Algorithm> algorithms_for(const Node& node) {
  const bool is_known = is_built_in_domain(node.def->domain) && node.def->domain != kMicrosoftDomain;
  return is_known ? algorithms_for(node.op()) : algorithms_for(message("{}::{}", node.def->domain, node.op()));
}

Offer offer_of(const cpu::Algorithm& algorithm, const KernelRequest& request) {
  // A recurrent node may leave its first output out.
  int first = 0;
  while (!request.has_output(first)) ++first;
  const Type& result = request.output_type(first);
  if (result.dtype == DType::undefined) return refuse("needs to know the element type ahead");
  if (!algorithm.types.contains(result.dtype)) return refuse("takes no {}", result.dtype);
  Offer offer = algorithm.make(request);
  if (offer.kernel) offer.kernel->name = algorithm.name;
  return offer;
}

/// Whether the forced algorithm is for an operator that has become part of something else, such as attention.
bool is_fused_away(const KernelRequest& request) {
  const auto has_it = [&](std::string_view op) {
    return std::ranges::count(algorithms_for(op), request.algorithm(), &cpu::Algorithm::name) > 0;
  };
  return request.node().def->domain == kTwinrunDomain && !has_it(request.node().op()) &&
         std::ranges::any_of(request.node().sources, has_it, &SourceNode::op);
}

class CpuBackend final : public Backend {
 public:
  BackendInfo info() const override {
    return {.name = "cpu",
            .available = true,
            .description = cpu::kHasOnednn ? "oneDNN, OpenBLAS and Highway" : "OpenBLAS and Highway",
            .details = machine_};
  }

  std::vector<RewritePass> rewrites(const Precisions& precisions) const override {
    Precisions own = precisions;
    if (own.preferred == Arithmetic::f16) own.preferred = Arithmetic::f32;
    return cpu::rewrite_passes([](const Node& node) { return !algorithms_for(node).empty(); }, own);
  }

  bool computes_in(Arithmetic arithmetic) const override {
    return arithmetic == Arithmetic::bf16 ? cpu::runs_bf16() : arithmetic != Arithmetic::f16;
  }

  bool can_be_reproducible() const override { return true; }

  Offer make_kernel(const KernelRequest& request) const override {
    const std::string_view forced = is_fused_away(request) ? "" : request.algorithm();
    if (forced == "reference") return refuse("the reference kernel is forced");
    std::vector<std::string> reasons;
    for (const cpu::Algorithm& algorithm : algorithms_for(request.node())) {
      if (!forced.empty() && forced != algorithm.name) continue;
      Offer offer = offer_of(algorithm, request);
      if (offer.kernel) return offer;
      reasons.push_back(message("{} {}", algorithm.name, offer.reason));
    }
    if (!forced.empty()) {
      throw UsageError(message("{} cannot run {}: {}", forced, request.node().label(),
                               reasons.empty() ? "it is for other operators" : join(reasons)));
    }
    return refuse("{}", reasons.empty() ? "no kernel" : join(reasons));
  }

  std::vector<std::string> algorithms() const override {
    std::vector<std::string> names;
    for (const auto& [op, algorithms] : kernel_table().by_operator()) {
      for (const cpu::Algorithm& algorithm : algorithms) names.emplace_back(algorithm.name);
    }
    return names;
  }

  Kernel make_reorder(Layout from, Layout to) const override { return cpu::make_reorder_kernel(from, to); }
  std::optional<Kernel> make_append(int axis) const override { return cpu::make_append_kernel(axis); }

 private:
  std::map<std::string, std::string> machine_ = cpu::set_up_machine();
};

}  // namespace

std::shared_ptr<const Backend> make_cpu_backend() { return std::make_shared<CpuBackend>(); }

std::vector<std::string> cpu_algorithms(std::string_view op) {
  std::vector<std::string> names;
  for (const cpu::Algorithm& algorithm : algorithms_for(op)) names.emplace_back(algorithm.name);
  return names;
}

}  // namespace twinrun
