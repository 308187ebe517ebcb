#pragma once

#include <charconv>
#include <cmath>

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun::cli {

/// An option's value, to be taken apart.
struct Given {
  std::string_view option, text, form;

  [[noreturn]] void refuse() const { throw UsageError(message("{} '{}' is not of the form {}", option, text, form)); }

  /// At the last separator, since the names of inputs and symbols may hold any character.
  std::pair<std::string, std::string_view> split_at(char separator, std::string_view part) const {
    const size_t at = part.rfind(separator);
    if (at == std::string_view::npos || at == 0) refuse();
    return {std::string(part.substr(0, at)), part.substr(at + 1)};
  }

  template <class T>
  T number(std::string_view part, T least) const {
    T value{};
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), value);
    if (error != std::errc() || end != part.data() + part.size() || !std::isfinite(value) || value < least) refuse();
    return value;
  }
};

}  // namespace twinrun::cli
