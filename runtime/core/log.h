// The library is silent unless TWINRUN_LOG names a level: "info" or "debug". Logs go to standard error.
#pragma once

#include <string_view>

#include "runtime/core/text.h"

namespace twinrun {

enum class LogLevel : uint8_t { debug, info };

bool is_logged(LogLevel level);
void write_log(LogLevel level, std::string_view text);

template <class... Args>
void log_debug(Format<Args...> format, const Args&... args) {
  if (is_logged(LogLevel::debug)) write_log(LogLevel::debug, message(format, args...));
}

template <class... Args>
void log_info(Format<Args...> format, const Args&... args) {
  if (is_logged(LogLevel::info)) write_log(LogLevel::info, message(format, args...));
}

}  // namespace twinrun
