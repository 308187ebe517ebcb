// The file that `tune` writes; docs/formats.md describes it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/graph/precisions.h"

namespace twinrun {

struct Settings {
  /// For messages; the fingerprint decides.
  std::string model_name;
  std::string fingerprint;
  /// By the name of the layer's result, in running order.
  std::vector<std::pair<std::string, LayerPrecision>> layers;
  double max_error = 0;
};

/// All throw FileError.
Settings parse_settings(std::string_view text);
Settings read_settings(const std::filesystem::path& file);
void write_settings(const std::filesystem::path& file, const Settings& settings);

}  // namespace twinrun
