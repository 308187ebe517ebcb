#include "runtime/core/text.h"

#include <fmt/args.h>
#include <fmt/format.h>

#include <cctype>
#include <sstream>

namespace twinrun {

std::string to_text(Value::Kind kind) {
  switch (kind) {
    case Value::Kind::none: return "none";
    case Value::Kind::tensor: return "tensor";
    case Value::Kind::sequence: return "sequence";
    case Value::Kind::map: return "map";
  }
  return {};
}

std::string to_text(double number) { return fmt::format("{:.7g}", number); }

std::string fill_in(fmt::string_view format, std::initializer_list<std::string> texts) {
  fmt::dynamic_format_arg_store<fmt::format_context> arguments;
  for (const std::string& text : texts) arguments.push_back(std::string_view(text));
  return fmt::vformat(format, arguments);
}

std::string printable(std::string_view text) {
  // fmt's debug form does the work, but also escapes quotes and backslashes, which are harmless.
  const std::string quoted = fmt::format("{:?}", text);
  std::string plain;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && (quoted[i + 1] == '"' || quoted[i + 1] == '\\')) ++i;
    plain += quoted[i];
  }
  return plain;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  std::istringstream stream{std::string(text)};
  for (std::string piece; std::getline(stream, piece, separator);) {
    if (!piece.empty()) pieces.push_back(piece);
  }
  return pieces;
}

}  // namespace twinrun
