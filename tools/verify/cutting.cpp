#include "tools/verify/cutting.h"

#include "api/model_access.h"
#include "api/registry.h"
#include "tools/verify/examiner.h"
#include "tools/verify/fewest.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using Ids = std::vector<int>;

class Cutter {
 public:
  /// Without a `check`, the fault is that the backend fails.
  Cutter(const Model& model, const SessionOptions& options, std::span<const Value> inputs,
         std::optional<StepCheckOptions> check)
      : model_(model), options_(options), inputs_(inputs), check_(std::move(check)) {
    options_.fallback = true;
    list_nodes(graph_of(model));
  }

  Ids all_ids() const {
    Ids ids;
    for (const auto& [id, source] : sources_) ids.push_back(id);
    return ids;
  }

  std::optional<Fault> run(const Ids& suspects) const {
    const Ids ids = fewest(suspects, [&](const Ids& rest) { return wrong_step(options_, rest).has_value(); });
    const std::optional<StepReport> step = wrong_step(options_, ids);
    if (!step) return std::nullopt;
    Fault fault{*step, step->kernel};
    std::vector<std::string> ops;
    fault.step.nodes.clear();
    for (const int id : ids) {
      fault.step.nodes.push_back(sources_.at(id).name);
      ops.push_back(sources_.at(id).op);
    }
    fault.step.op = join(ops, "+");
    fault.workaround = workaround(suspects, ops);
    return fault;
  }

 private:
  void list_nodes(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      sources_.emplace(node.sources.front().id, node.sources.front());
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) list_nodes(**subgraph);
      }
    }
  }

  /// A failure counts as a wrong step only where the fault is one, or `may_fail` is false.
  std::optional<StepReport> wrong_step(const SessionOptions& options, const Ids& ids, bool may_fail = true) const {
    const std::set<int> confined(ids.begin(), ids.end());
    try {
      const Session session = checkable_session(model_, options, {.confined_to = confined});
      if (!check_ && may_fail) {
        run_afresh(session, inputs_);
        return std::nullopt;
      }
      StepCheckOptions check = check_.value_or(StepCheckOptions{});
      check.only = confined;
      const std::optional<FaultSite> site = check_steps(model_, session, inputs_, check).fault;
      return site ? std::optional(site->step) : std::nullopt;
    } catch (const ModelError& error) {
      if (check_ && may_fail) return std::nullopt;
      const std::string name = backend()->name();
      return StepReport{
          .backend = name, .kernel = name, .verdict = Verdict::wrong, .local = {.mismatch = error.what()}};
    }
  }

  std::shared_ptr<const Backend> backend() const { return first_backend(options_); }

  std::string workaround(const Ids& suspects, const std::vector<std::string>& ops) const {
    if (const std::string setting = backend()->cautious_option(); !setting.empty()) {
      SessionOptions options = options_;
      options.backend_options[setting.substr(0, setting.find('='))] = setting.substr(setting.find('=') + 1);
      if (!wrong_step(options, suspects, /*may_fail=*/false)) return "--option " + setting;
    }
    for (const std::string& op : std::set(ops.begin(), ops.end())) {
      SessionOptions options = options_;
      options.kernels[op] = "reference";
      if (!wrong_step(options, suspects, /*may_fail=*/false)) return message("--kernel {}=reference", op);
    }
    return {};
  }

  const Model& model_;
  SessionOptions options_;
  std::span<const Value> inputs_;
  std::optional<StepCheckOptions> check_;
  std::map<int, SourceNode> sources_;
};

}  // namespace

Fault cut_down(const Model& model, const SessionOptions& options, std::span<const Value> inputs,
               const FaultSite& site) {
  return Cutter(model, options, inputs, site.found_with)
      .run({site.node_ids.begin(), site.node_ids.end()})
      .value_or(Fault{site.step, site.step.kernel});
}

std::optional<Fault> locate_failure(const Model& model, const SessionOptions& options, std::span<const Value> inputs) {
  if (!first_backend(options)->is_opaque()) return std::nullopt;
  try {
    run_afresh(Session(model, {.backend = "interpreter", .seed = options.seed}), inputs);
  } catch (const ModelError&) {
    return std::nullopt;
  }
  const Cutter cutter(model, options, inputs, std::nullopt);
  return cutter.run(cutter.all_ids());
}

}  // namespace twinrun
