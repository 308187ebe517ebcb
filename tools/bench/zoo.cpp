#include "tools/bench/zoo.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kManifest =
#include "zoo.json.inc"
    ;

/// As scripts/environment.sh has it.
fs::path cache_folder() {
  const auto setting = [](const char* name) { return fs::path(std::getenv(name) != nullptr ? std::getenv(name) : ""); };
  if (!setting("TWINRUN_CACHE").empty()) return setting("TWINRUN_CACHE");
  return (setting("XDG_CACHE_HOME").empty() ? setting("HOME") / ".cache" : setting("XDG_CACHE_HOME")) / "twinrun";
}

fs::path find_file(const nlohmann::json& entry, const fs::path& folder) {
  const std::string name = entry["name"], exporter = entry["recipe"]["exporter"];
  std::vector<fs::path> places{folder / name / (exporter == "ngraph" ? "model.json" : "model.onnx")};
  if (exporter == "ngraph") {
    const std::string path = entry["source"]["sha256"].begin().key();
    places.insert(places.end(), {folder / path, folder / "models" / path, folder / "test/models" / path});
  }
  const auto found = std::ranges::find_if(places, [](const fs::path& place) { return fs::exists(place); });
  return found != places.end() ? *found : fs::path();
}

InputSources inputs_of(const nlohmann::json& first_case, const fs::path& model_folder) {
  InputSources inputs;
  if (const fs::path saved = model_folder / "inputs" / first_case["name"].get<std::string>(); fs::is_directory(saved))
    inputs.folder = saved;
  if (first_case.contains("range")) inputs.default_range = {first_case["range"][0], first_case["range"][1]};
  for (const nlohmann::json& input : first_case["inputs"]) {
    inputs.shapes[input["name"]] = input["shape"].get<Shape>();
    inputs.ranges[input["name"]] = {input["range"][0], input["range"][1]};
  }
  return inputs;
}

}  // namespace

std::vector<ZooModel> zoo_models(const std::vector<std::string>& filters, fs::path folder) {
  if (!folder.empty() && !fs::is_directory(folder))
    throw FileError(message("there is no folder '{}'", folder.string()));
  if (folder.empty()) folder = cache_folder() / "zoo";
  const nlohmann::json manifest = nlohmann::json::parse(kManifest);
  std::vector<ZooModel> models;
  std::vector<std::string> names;
  for (const nlohmann::json& entry : manifest["models"]) {
    const std::string& name = names.emplace_back(entry["name"]);
    const std::string searched = lowercase(name + " " + entry["recipe"]["exporter"].get<std::string>());
    const auto matches = [&](const std::string& filter) {
      return searched.find(lowercase(filter)) != std::string::npos;
    };
    if (filters.empty() || std::ranges::any_of(filters, matches))
      models.push_back({name, find_file(entry, folder), inputs_of(entry["cases"][0], folder / name)});
  }
  if (models.empty())
    throw UsageError(message("no model of the zoo matches {}; it has {}", join(filters), join(names)));
  return models;
}

}  // namespace twinrun
