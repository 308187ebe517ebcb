#include "libonnxruntime/api/profile.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <cmath>
#include <ctime>
#include <utility>

#include "serializer/files.h"

namespace twinrun::c_api {

uint64_t Profile::start_ns() const { return std::chrono::nanoseconds(start_.time_since_epoch()).count(); }

double Profile::now_us() const {
  return std::chrono::duration<double, std::micro>(std::chrono::system_clock::now() - start_).count();
}

void Profile::add(const char* name, double start_us, std::span<const StepTime> steps) {
  constexpr size_t kMostEvents = 1'000'000;
  const double end_us = now_us();
  const std::scoped_lock lock(mutex_);
  const auto add_event = [&](const char* category, const std::string& title, double from, double us,
                             nlohmann::json details) {
    if (is_finished_ || events_.size() >= kMostEvents) return;
    events_.push_back({{"cat", category},
                       {"pid", getpid()},
                       {"tid", gettid()},
                       {"dur", std::llround(us)},
                       {"ts", std::llround(from)},
                       {"ph", "X"},
                       {"name", title},
                       {"args", std::move(details)}});
  };
  for (const StepTime& step : steps) {
    add_event("Node", step.node + "_kernel_time", start_us + 1000 * step.start_ms, 1000 * step.ms,
              {{"op_name", step.op}, {"provider", step.kernel}});
  }
  add_event("Session", name, start_us, end_us - start_us, nlohmann::json::object());
}

std::string Profile::finish() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(is_finished_, true)) return {};
  const std::time_t seconds = std::chrono::system_clock::to_time_t(start_);
  std::tm local{};
  localtime_r(&seconds, &local);
  std::string file = fmt::format("{}_{:%Y-%m-%d_%H-%M-%S}_{:03}.json", prefix_, local, start_ns() / 1'000'000 % 1000);
  write_file(file, {std::exchange(events_, {}).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)});
  return file;
}

}  // namespace twinrun::c_api
