#include "tools/cli/input_sets.h"

#include <algorithm>

#include "api/independent_dims.h"
#include "runtime/core/text.h"
#include "tools/inputs/input_folder.h"
#include "tools/verify/test_cases.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

namespace fs = std::filesystem;

/// A single empty path if every input is generated.
std::vector<fs::path> input_folders(const Options& options, const Model& model) {
  const fs::path& given = options.inputs.folder;
  if (given.empty() && fs::is_directory(options.paths.front())) return data_sets_of(options.paths.front());
  if (given.empty()) return {given};
  const InputFolder top(given, model);
  if (!top.is_useless()) return {given};
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(given)) {
    if (!entry.is_directory()) continue;
    const InputFolder set(entry, model);
    if (!set.is_useless()) folders.push_back(entry);
    // It would be a set that nobody checks.
    if (set.is_useless() && !set.unread().empty()) set.refuse();
  }
  std::ranges::sort(folders);
  return folders.empty() ? std::vector{given} : folders;
}

std::string sizes_text(const InputSources& sources) {
  std::vector<std::string> parts;
  parts.reserve(sources.dims.size() + sources.shapes.size());
  for (const auto& [symbol, size] : sources.dims) parts.push_back(message("{}={}", symbol, size));
  for (const auto& [name, shape] : sources.shapes) parts.push_back(message("{}={}", name, join(shape, "x")));
  return join(parts, " ");
}

}  // namespace

fs::path model_file(const Options& options) {
  const fs::path& path = options.paths.front();
  return fs::is_directory(path) && fs::exists(path / "model.onnx") ? path / "model.onnx" : path;
}

std::vector<NamedInputs> input_sets(const Options& options, const Model& model, int seeds) {
  const std::vector<fs::path> folders = input_folders(options, model);
  const std::vector<InputSources> variants = input_variants(options);
  std::vector<NamedInputs> sets;
  for (const fs::path& folder : folders) {
    for (InputSources sources : variants) {
      sources.folder = folder;
      for (int round = 0; round < seeds; ++round, ++sources.seed) {
        std::vector<std::string> parts;
        if (folders.size() > 1) parts.push_back(folder.filename().string());
        if (variants.size() > 1) parts.push_back(sizes_text(sources));
        if (seeds > 1) parts.push_back(message("seed {}", sources.seed));
        sets.push_back({join(parts), sources});
      }
    }
  }
  return sets;
}

Model model_for_sets(const Model& model, const std::vector<NamedInputs>& sets) {
  Model fitting = model;
  for (auto set = sets.begin(); set != sets.end() && repeats_a_symbol(fitting.inputs()); ++set)
    fitting = model_for_inputs(fitting, gather_inputs(model, set->sources).values);
  return fitting;
}

VerifyOptions verify_options(const ComparisonOptions& options) {
  return {.session = options.session,
          .reference = options.reference,
          .tolerance = options.tolerance,
          .output_tolerances = options.output_tolerances};
}

}  // namespace twinrun::cli
