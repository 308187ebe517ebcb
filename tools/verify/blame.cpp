#include "tools/verify/blame.h"

#include <ranges>

#include "api/session_access.h"
#include "tools/verify/cutting.h"
#include "tools/verify/examiner.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

class Inquiry {
 public:
  Inquiry(const Model& model, const Session& session, const SessionOptions& options, std::span<const Value> inputs,
          const FaultSite& site)
      : model_(model),
        backend_(first_backend_of(session)),
        applied_(compiled_graph_of(session).rewrites),
        options_(options),
        inputs_(inputs),
        site_(site) {}

  Fault run() const {
    Fault fault{site_.step};
    std::vector<std::string> suspects;
    if (const AppliedRewrite* rewrite = site_.is_in_kernel != false ? nullptr : first_bad_rewrite()) {
      fault.rewrite = suspects.emplace_back(rewrite->name);
      fault.rewrite_number = rewrite->number;
      fault.rewritten_nodes = rewrite->nodes;
    } else if (site_.is_in_kernel == true) {
      fault.kernel = site_.step.kernel;
      // A fast way round comes before the reference kernel.
      fault.workaround = clearing_algorithm(backend_.algorithms());
      for (int number : site_.rewrites | std::views::reverse) suspects.push_back(applied_[number - 1].name);
    }
    if (fault.workaround.empty()) fault.workaround = clearing_rewrite(suspects);
    if (fault.workaround.empty()) fault.workaround = clearing_algorithm({"reference"});
    if (fault.workaround.empty() && !applied_.empty()) fault.workaround = clearing_rewrite({"all"});
    return fault;
  }

 private:
  /// A way of compiling that is refused, as a forced algorithm may be, is no way round.
  bool is_right_with(const SessionOptions& options, size_t rewrite_limit = SIZE_MAX) const {
    StepCheckOptions check = site_.found_with;
    check.only = site_.node_ids;
    try {
      const Session session = checkable_session(model_, options, {.rewrite_limit = rewrite_limit});
      return !check_steps(model_, session, inputs_, check).fault;
    } catch (const StoppedError&) {
      throw;
    } catch (const Error&) {
      return false;
    }
  }

  const AppliedRewrite* first_bad_rewrite() const {
    size_t right = 0, wrong = applied_.size();
    if (wrong == 0 || !is_right_with(options_, 0)) return nullptr;
    while (wrong - right > 1) {
      const size_t middle = (right + wrong) / 2;
      (is_right_with(options_, middle) ? right : wrong) = middle;
    }
    return &applied_[wrong - 1];
  }

  std::string clearing_algorithm(const std::vector<std::string>& algorithms) const {
    const auto family = [](const std::string& name) { return name.substr(0, name.find('.')); };
    for (const std::string& algorithm : std::set(algorithms.begin(), algorithms.end())) {
      const bool is_kin = algorithm == "reference" || family(algorithm) == family(site_.step.kernel);
      if (site_.ops.empty() || algorithm == site_.step.kernel || !is_kin) continue;
      SessionOptions options = options_;
      options.kernels[site_.ops.front()] = algorithm;
      if (is_right_with(options)) return message("--kernel {}={}", site_.ops.front(), algorithm);
    }
    return {};
  }

  std::string clearing_rewrite(const std::vector<std::string>& names) const {
    std::set<std::string> tried;
    for (const std::string& name : names) {
      SessionOptions options = options_;
      options.disabled_rewrites.push_back(name);
      if (tried.insert(name).second && is_right_with(options)) return "--disable-rewrite " + name;
    }
    return {};
  }

  const Model& model_;
  const Backend& backend_;
  const std::vector<AppliedRewrite>& applied_;
  const SessionOptions& options_;
  std::span<const Value> inputs_;
  const FaultSite& site_;
};

}  // namespace

Fault blame(const Model& model, const Session& session, const SessionOptions& options, std::span<const Value> inputs,
            FaultSite site) {
  if (!site.is_in_kernel) {
    StepCheckOptions check = site.found_with;
    check.only = site.node_ids;
    const std::optional<FaultSite> again = check_steps(model, checkable_session(model, options), inputs, check).fault;
    if (!again) return {site.step};
    site.is_in_kernel = again->is_in_kernel;
  }
  if (site.step.op == "Partition" && site.is_in_kernel == true) return cut_down(model, options, inputs, site);
  return Inquiry(model, session, options, inputs, site).run();
}

}  // namespace twinrun
