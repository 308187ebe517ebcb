#include "serializer/settings_file.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/core/text.h"
#include "serializer/files.h"
#include "serializer/nesting.h"
#include "serializer/wrong_files.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// With float32 numbers, a scale is written in the fewest digits that give it back.
using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t, uint64_t, float>;

constexpr std::string_view kFormat = "twinrun-settings";
constexpr int kVersion = 1;
constexpr size_t kMostBytes = size_t{256} << 20;

void require_readable_size(size_t size) {
  if (size > kMostBytes) throw FileError(message("it has more than {} bytes", kMostBytes));
}

/// The library starts its messages with a tag of its own.
std::string_view reason_of(const Json::exception& error) {
  const std::string_view text = error.what();
  return text.substr(text.find(' ') + 1);
}

template <class T>
T member(const Json& object, const char* key) {
  try {
    return object.at(key).get<T>();
  } catch (const Json::exception& error) {
    throw FileError(message("cannot read '{}': {}", key, reason_of(error)));
  }
}

LayerPrecision read_layer(const Json& entry, const std::string& name) {
  const auto text = member<std::string>(entry, "precision");
  for (const Arithmetic arithmetic : {Arithmetic::f32, Arithmetic::i16, Arithmetic::bf16}) {
    if (text == to_text(arithmetic)) return {arithmetic};
  }
  if (text != to_text(Arithmetic::int8))
    throw FileError(message("the layer '{}' has the precision '{}'; expected f32, i16, bf16 or int8", name, text));
  const auto scales = member<std::vector<float>>(entry, "scales");
  const auto zero_point = member<double>(entry, "zero_point");
  if (scales.empty() || !std::ranges::all_of(scales, [](float scale) { return std::isnormal(scale) && scale > 0; }))
    throw FileError(message("the layer '{}' needs positive, finite scales", name));
  if (zero_point < 0 || zero_point > 255 || zero_point != std::floor(zero_point))
    throw FileError(
        message("the layer '{}' has the zero point {}; expected a whole number from 0 to 255", name, zero_point));
  return {Arithmetic::int8, scales, static_cast<int>(zero_point)};
}

Settings read_document(std::string_view text) {
  require_readable_size(text.size());
  require_shallow_nesting(text);
  const Json document = Json::parse(text);
  if (!document.is_object() || !document.contains("format") || document["format"] != Json(kFormat))
    throw FileError("it was not written by twinrun tune");
  if (const auto version = member<double>(document, "format_version"); version != kVersion)
    throw FileError(
        message("it has format version {}, and this Twinrun reads {}; upgrade, or tune again", version, kVersion));
  Settings settings{member<std::string>(document.at("model"), "name"),
                    member<std::string>(document.at("model"), "fingerprint"),
                    {},
                    member<double>(document, "max_error")};
  if (!(settings.max_error > 0)) throw FileError("max_error must be positive");
  std::set<std::string> names;
  for (const Json& entry : member<Json::array_t>(document, "layers")) {
    const auto name = member<std::string>(entry, "result");
    if (!names.insert(name).second) throw FileError(message("the layer '{}' is listed twice", name));
    settings.layers.emplace_back(name, read_layer(entry, name));
  }
  return settings;
}

}  // namespace

Settings parse_settings(std::string_view text) {
  try {
    return read_document(text);
  } catch (const Json::exception& error) {
    throw FileError(diagnosis(text, std::string(reason_of(error))));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw FileError(diagnosis(text, error.what()));
  }
}

Settings read_settings(const std::filesystem::path& file) {
  const size_t size = size_of_file(file);
  try {
    require_readable_size(size);
    return parse_settings(read_file(file, 0, size).text());
  } catch (const FileError& error) {
    throw FileError(message("cannot use the settings in '{}': {}", file.string(), error.what()));
  }
}

// A line for each layer, so that the file can be read and edited.
void write_settings(const std::filesystem::path& file, const Settings& settings) {
  const auto text_of = [](const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); };
  std::vector<std::string> lines;
  for (const auto& [name, precision] : settings.layers) {
    Json entry{{"result", name}, {"precision", to_text(precision.arithmetic)}};
    if (precision.arithmetic == Arithmetic::int8)
      entry.update({{"zero_point", precision.zero_point}, {"scales", precision.scales}});
    lines.push_back("\n    " + text_of(entry));
  }
  const std::string text = message(
      "{{\n  \"format\": \"{}\",\n  \"format_version\": {},\n  \"model\": {},\n  \"max_error\": {},\n  \"layers\": "
      "[{}\n  ]\n}}\n",
      kFormat, kVersion, text_of({{"name", settings.model_name}, {"fingerprint", settings.fingerprint}}),
      text_of(settings.max_error), join(lines, ","));
  write_file(file, {text});
}

}  // namespace twinrun
