#include "ops/text/letter_case.h"

#include <locale>

namespace twinrun {

std::string with_case(const NodeView& c, const std::string& text, Case wanted) {
  if (wanted == Case::unchanged) return text;
  static const std::locale unicode("C.UTF-8");
  const auto& coder = std::use_facet<std::codecvt<wchar_t, char, std::mbstate_t>>(unicode);
  std::mbstate_t state{};
  std::wstring wide(text.size(), L'\0');
  const char* read = nullptr;
  wchar_t* wide_end = nullptr;
  const auto status =
      coder.in(state, text.data(), text.data() + text.size(), read, wide.data(), wide.data() + wide.size(), wide_end);
  if (status != std::codecvt_base::ok || std::mbsinit(&state) == 0) c.fail("'{}' is not valid UTF-8", text);
  wide.resize(wide_end - wide.data());
  for (wchar_t& letter : wide) {
    letter = wanted == Case::lower ? std::tolower(letter, unicode) : std::toupper(letter, unicode);
  }
  std::string result(wide.size() * coder.max_length(), '\0');
  const wchar_t* wide_read = nullptr;
  char* end = nullptr;
  coder.out(state, wide.data(), wide.data() + wide.size(), wide_read, result.data(), result.data() + result.size(),
            end);
  result.resize(end - result.data());
  return result;
}

Case case_change_of(const NodeView& c) {
  return static_cast<Case>(c.choice_attr("case_change_action", {"NONE", "LOWER", "UPPER"}));
}

}  // namespace twinrun
