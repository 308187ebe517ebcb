// Files that people bring in place of the one that they meant.
#pragma once

#include <string>
#include <string_view>

namespace twinrun {

/// For bytes that could not be read: what they are and what to do about it, if that is known, and otherwise `reason`.
std::string diagnosis(std::string_view bytes, std::string_view reason);

}  // namespace twinrun
