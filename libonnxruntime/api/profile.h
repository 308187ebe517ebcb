// A profile, in the trace format that ONNX Runtime writes and Perfetto opens.
#pragma once

#include <chrono>
#include <mutex>
#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "twinrun/timing.h"

namespace twinrun::c_api {

class Profile {
 public:
  explicit Profile(std::string prefix) : prefix_(std::move(prefix)) {}

  uint64_t start_ns() const;
  double now_us() const;
  /// An event that ends now, with the steps inside it.
  void add(const char* name, double start_us, std::span<const StepTime> steps = {});
  /// Writes the file and returns its name, the first time. Later events are dropped.
  std::string finish();

 private:
  std::string prefix_;
  std::chrono::system_clock::time_point start_ = std::chrono::system_clock::now();
  std::mutex mutex_;
  nlohmann::json events_ = nlohmann::json::array();
  bool is_finished_ = false;
};

}  // namespace twinrun::c_api
