#pragma once

#include <string>

#include "runtime/graph/node.h"

namespace twinrun {

enum class Case : uint8_t { unchanged, lower, upper };

/// That of a StringNormalizer.
Case case_change_of(const NodeView& c);
/// Unicode's mapping of one character to one, whatever the locale of the process.
std::string with_case(const NodeView& c, const std::string& text, Case wanted);

}  // namespace twinrun
