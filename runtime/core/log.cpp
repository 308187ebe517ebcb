#include "runtime/core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdlib>

namespace twinrun {
namespace {

// Not in spdlog's registry, which belongs to the host program.
spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("twinrun", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    const char* level = std::getenv("TWINRUN_LOG");
    made.set_level(spdlog::level::from_str(level != nullptr ? lowercase(level) : "off"));
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  return level == LogLevel::debug ? spdlog::level::debug : spdlog::level::info;
}

}  // namespace

bool is_logged(LogLevel level) { return logger().should_log(to_spdlog(level)); }

void write_log(LogLevel level, std::string_view text) {
  const std::string line = printable(text);
  logger().log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace twinrun
