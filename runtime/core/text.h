// Builds messages. Every argument goes through `to_text`, so that no file pays for instantiating a formatter.
#pragma once

#include <fmt/base.h>

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "twinrun/value.h"

namespace twinrun {

inline std::string to_text(std::string_view text) { return std::string(text); }
inline std::string to_text(DType dtype) { return std::string(name_of(dtype)); }
std::string to_text(Value::Kind kind);
std::string to_text(double number);
template <std::integral T>
std::string to_text(T number) {
  return std::to_string(number);
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += to_text(item);
    first = false;
  }
  return text;
}

template <class T>
std::string to_text(const std::vector<T>& items) {
  return "[" + join(items) + "]";
}

template <class>
using AsText = const char*;
/// A format with one `{}` for each argument, checked at compile time.
template <class... Args>
using Format = fmt::format_string<AsText<Args>...>;

std::string fill_in(fmt::string_view format, std::initializer_list<std::string> texts);

template <class... Args>
std::string message(Format<Args...> format, const Args&... args) {
  return fill_in(format.get(), {to_text(args)...});
}

/// Spells out control characters and broken UTF-8, so that text from a model cannot steer a terminal.
std::string printable(std::string_view text);
std::string lowercase(std::string_view text);
/// The non-empty pieces between separators.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace twinrun
