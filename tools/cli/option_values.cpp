#include "tools/cli/option_values.h"

#include <cmath>
#include <set>

#include "api/registry.h"
#include "api/session_access.h"
#include "serializer/settings_file.h"
#include "serializer/value_file.h"
#include "tools/cli/given.h"
#include "tools/cli/output.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

void print_backend_notices(const Options& options) {
  Precisions precisions{.preferred = arithmetic_of(options.session.precision)};
  if (!options.session.config.empty()) {
    for (int number = 0; const auto& [name, precision] : read_settings(options.session.config).layers)
      precisions.layers[number++] = precision;
  }
  for (const std::string& list : options.backends) {
    for (const std::string& notice :
         notices_for(precisions, options.session,
                     listed_backends({.backend = list, .backend_options = options.session.backend_options})))
      print_notice(notice);
  }
}

}  // namespace

std::pair<std::string, std::string> parse_assignment(std::string_view option, const std::string& text) {
  const size_t at = text.find('=');
  if (at == std::string::npos || at == 0 || at + 1 == text.size()) Given{option, text, "NAME=VALUE"}.refuse();
  return {text.substr(0, at), text.substr(at + 1)};
}

std::vector<std::pair<std::string, std::string>> parse_input(const std::string& text) {
  if (!is_archive(text) || (text.find('=') != std::string::npos && !std::filesystem::exists(text)))
    return {parse_assignment("--input", text)};
  std::vector<std::pair<std::string, std::string>> files;
  for (const std::string& name : names_in_archive(text)) files.emplace_back(name, text);
  return files;
}

std::pair<std::string, Shape> parse_shape(const std::string& text) {
  const Given given{"--shape", text, "NAME=1x128"};
  const auto [name, sizes] = given.split_at('=', text);
  Shape shape;
  for (const std::string& size : split(lowercase(sizes), 'x')) shape.push_back(given.number<int64_t>(size, 0));
  return {name, shape};
}

std::pair<std::string, int64_t> parse_dim(const std::string& text) {
  const Given given{"--dim", text, "SYMBOL=N"};
  const auto [symbol, size] = given.split_at('=', text);
  return {symbol, given.number<int64_t>(size, 0)};
}

std::pair<std::string, ValueRange> parse_range(const std::string& text) {
  const Given given{"--range", text, "NAME=LO:HI, with LO at most HI"};
  const auto [name, bounds] = given.split_at('=', text);
  const auto [low_text, high_text] = given.split_at(':', bounds);
  const auto low = given.number<double>(low_text, -HUGE_VAL);
  return {name, {low, given.number<double>(high_text, low)}};
}

double parse_tolerance(std::string_view option, const std::string& text) {
  return Given{option, text, "1e-4, and not negative"}.number<double>(text, 0);
}

Precision parse_precision(const std::string& text) {
  if (const std::optional<Precision> precision = precision_named(lowercase(text))) return *precision;
  throw UsageError(
      message("--precision '{}' is not supported; use f32, i16, bf16 or f16, or twinrun tune for int8", text));
}

std::vector<InputSources> input_variants(const Options& options) {
  std::vector<InputSources> variants{options.inputs};
  for (const InputSources& changes : options.further_inputs) {
    InputSources& variant = variants.emplace_back(options.inputs);
    for (const auto& [name, shape] : changes.shapes) variant.shapes[name] = shape;
    for (const auto& [symbol, size] : changes.dims) variant.dims[symbol] = size;
  }
  return variants;
}

std::vector<std::string> list_entries(const std::string& text) {
  const size_t values = text.rfind('=') + 1;
  std::vector<std::string> entries = split(text.substr(values), ',');
  for (std::string& entry : entries) entry.insert(0, text, 0, values);
  return entries.empty() ? std::vector{text} : entries;
}

void complete(Options& options, bool allows_several_backends) {
  std::ranges::for_each(options.plugins, load_plugin);
  if (options.backends.empty()) options.backends.push_back(options.session.backend);
  if (options.backends.size() > 1 && !allows_several_backends) {
    throw UsageError("only bench takes --backend more than once; for a fallback write --backend a,b");
  }
  for (std::string& list : options.backends) {
    list = lowercase(list);
    for (const std::string& name : split(list, ',')) find_backend(name, options.session.backend_options);
  }
  options.session.backend = options.backends.front();
  options.inputs.seed = options.session.seed;
  for (const auto& [name, file] : options.inputs.files) options.load.overridden_initializers.push_back(name);
  options.inputs.notice = [said = std::make_shared<std::set<std::string>>()](const std::string& text) {
    if (said->insert(text).second) print_notice(text);
  };
  print_backend_notices(options);
}

}  // namespace twinrun::cli
