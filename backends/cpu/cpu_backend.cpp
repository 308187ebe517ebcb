#include "backends/cpu/cpu_backend.h"

namespace twinrun {
namespace {

class CpuBackend final : public Backend {
 public:
  BackendInfo info() const override { return {.name = "cpu", .available = true}; }
  Offer make_kernel(const KernelRequest& request) const override {
    return refuse("no kernel for {}", request.node().op());
  }
};

}  // namespace

std::shared_ptr<const Backend> make_cpu_backend() { return std::make_shared<CpuBackend>(); }

}  // namespace twinrun
