#include "serializer/nesting.h"

#include <algorithm>

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {

void require_shallow_nesting(std::string_view text) {
  constexpr int kMostNesting = 100;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    switch (text[at]) {
      case '"':
        for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
        break;
      case '#': at = std::min(text.find('\n', at), text.size()); break;
      case '(':
      case '[':
      case '{': ++depth; break;
      case ')':
      case ']':
      case '}': --depth; break;
      default: break;
    }
    if (depth > kMostNesting) throw FileError(message("it nests brackets beyond the limit of {} levels", kMostNesting));
  }
}

}  // namespace twinrun
