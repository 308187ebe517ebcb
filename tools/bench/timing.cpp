#include "twinrun/timing.h"

#include "api/ports.h"
#include "api/session_access.h"
#include "runtime/core/stopwatch.h"
#include "runtime/execution/observer.h"

namespace twinrun {
namespace {

class Timer final : public TimingObserver {
 public:
  explicit Timer(std::vector<StepTime>& steps) : steps_(steps) {}

  void before(const StepValues& /*values*/) override { starts_.push_back(clock_.ms()); }
  void after(const StepValues& values) override {
    const double ms = clock_.ms() - starts_.back();
    const Node& node = *values.step().node;
    steps_.push_back(
        {node.sources.back().name, std::string(node.op()), std::string(values.kernel_name()), starts_.back(), ms});
    starts_.pop_back();
  }

 private:
  std::vector<StepTime>& steps_;
  Stopwatch clock_;
  std::vector<double> starts_;
};

}  // namespace

std::vector<Value> run_timed(const Session& session, const Inputs& inputs, std::vector<StepTime>& steps,
                             const OutputBuffers& buffers) {
  Timer timer(steps);
  const std::vector<Value> ordered = in_order(session.inputs(), inputs);
  std::vector<Value> outputs = in_order(session.outputs(), buffers);
  run_session(session, ordered, outputs, {.observer = &timer, .takes_any_plan = true});
  return outputs;
}

}  // namespace twinrun
