// The models of models/zoo.json, which is compiled in, and where their files are.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/inputs/inputs.h"

namespace twinrun {

struct ZooModel {
  std::string name;
  /// Empty if the model has not been fetched.
  std::filesystem::path file;
  /// Those of its first case.
  InputSources inputs;
};

/// The models whose name or exporter holds one of `filters`, in any letter case; all if there is no filter.
/// `folder` is laid out as the cache or as a model's own repository; if it is empty, it is the cache.
std::vector<ZooModel> zoo_models(const std::vector<std::string>& filters, std::filesystem::path folder);

}  // namespace twinrun
