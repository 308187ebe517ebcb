#include "tools/cli/input_sets.h"

#include <algorithm>

#include "runtime/core/text.h"
#include "tools/verify/test_cases.h"
#include "twinrun/error.h"

namespace twinrun::cli {
namespace {

namespace fs = std::filesystem;

bool holds_inputs(const fs::path& folder) {
  return std::ranges::any_of(fs::directory_iterator(folder), [](const fs::directory_entry& entry) {
    return !entry.is_directory() && entry.path().filename().string().starts_with("input_");
  });
}

/// A single empty path if every input is generated.
std::vector<fs::path> input_folders(const Options& options) {
  const fs::path& given = options.inputs.folder;
  if (given.empty() && fs::is_directory(options.paths.front())) return data_sets_of(options.paths.front());
  if (!fs::is_directory(given) || holds_inputs(given)) return {given};
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(given)) {
    if (entry.is_directory() && holds_inputs(entry)) folders.push_back(entry);
  }
  if (folders.empty())
    throw FileError(message("'{}' holds no input_N.npy or input_N.pb, and no folder of them", given.string()));
  std::ranges::sort(folders);
  return folders;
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

std::vector<NamedInputs> input_sets(const Options& options) {
  const std::vector<fs::path> folders = input_folders(options);
  const std::vector<InputSources> variants = input_variants(options);
  std::vector<NamedInputs> sets;
  for (const fs::path& folder : folders) {
    for (InputSources sources : variants) {
      sources.folder = folder;
      for (int round = 0; round < options.seeds; ++round, ++sources.seed) {
        std::vector<std::string> parts;
        if (folders.size() > 1) parts.push_back(folder.filename().string());
        if (variants.size() > 1) parts.push_back(sizes_text(sources));
        if (options.seeds > 1) parts.push_back(message("seed {}", sources.seed));
        sets.push_back({join(parts), sources});
      }
    }
  }
  return sets;
}

VerifyOptions verify_options(const Options& options) {
  return {options.session, options.reference, options.tolerance, options.output_tolerances,
          options.steps || !options.html.empty() || !options.csv.empty()};
}

}  // namespace twinrun::cli
