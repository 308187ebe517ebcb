#include "backends/interpreter/interpreter.h"

namespace twinrun {
namespace {

class Interpreter final : public Backend {
 public:
  BackendInfo info() const override {
    return {.name = "interpreter", .available = true, .description = "plain loops that sum in float64; the reference"};
  }
  bool can_be_reproducible() const override { return true; }
  Offer make_kernel(const KernelRequest& /*request*/) const override { return Kernel{.name = "reference"}; }
};

}  // namespace

std::shared_ptr<const Backend> make_interpreter_backend() { return std::make_shared<Interpreter>(); }

}  // namespace twinrun
