#pragma once

#include "runtime/core/stopwatch.h"
#include "runtime/execution/device.h"
#include "runtime/execution/plan.h"

namespace twinrun {

/// Times one step for an observer. A step on a device is waited for, and timed by the device where that has a clock.
class StepClock {
 public:
  StepClock() = default;
  explicit StepClock(const Step& step) : device_(step.kernel.device) {
    if (device_ != nullptr) device_->start_timer();
    host_ = {};
  }

  double stop() const {
    const std::optional<double> ms = device_ != nullptr ? device_->stop_timer() : std::nullopt;
    return ms.value_or(host_.ms());
  }

 private:
  const Device* device_ = nullptr;
  Stopwatch host_;
};

}  // namespace twinrun
