// The twinrun command with one more backend, "faulty": the CPU backend with a known error in it.
// The kernel that stands for the node named by TWINRUN_FAULTY_NODE gives results that are 0.1% too large.
#include <algorithm>
#include <cstdlib>

#include "api/internals.h"
#include "tools/cli/cli.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

constexpr float kFactor = 1.001F;

bool is_chosen(const Node& node) {
  const char* name = std::getenv("TWINRUN_FAULTY_NODE");
  return name != nullptr && std::ranges::find(node.sources, name, &SourceNode::name) != node.sources.end();
}

Prepared with_fault(Prepared prepared) {
  if (!prepared.run) throw UsageError("its kernel computes nothing, so it cannot take a fault");
  prepared.run = [right = std::move(prepared.run)](const RunContext& context) {
    right(context);
    for (float& value : context.output().values<float>()) value *= kFactor;
  };
  return prepared;
}

class FaultyBackend final : public Backend {
 public:
  BackendInfo info() const override { return {"faulty", true, "the CPU backend, with a planted error"}; }
  std::vector<RewritePass> rewrites() const override { return cpu_->rewrites(); }
  std::vector<std::string> algorithms() const override { return cpu_->algorithms(); }
  Kernel make_reorder(Layout from, Layout to) const override { return cpu_->make_reorder(from, to); }

  Offer make_kernel(const KernelRequest& request) const override {
    Offer offer = cpu_->make_kernel(request);
    if (!is_chosen(request.node())) return offer;
    if (!offer.kernel || !offer.kernel->prepare) request.fail("it has no CPU kernel, so it cannot take a fault");
    offer.kernel->prepare = [right = std::move(offer.kernel->prepare)](const PrepareContext& context) {
      return with_fault(right(context));
    };
    return offer;
  }

 private:
  std::shared_ptr<const Backend> cpu_ = find_backend("cpu");
};

}  // namespace
}  // namespace twinrun

int main(int argc, char** argv) {
  twinrun::add_backend(std::make_shared<twinrun::FaultyBackend>());
  return twinrun::cli::run_command_line(argc, argv);
}
