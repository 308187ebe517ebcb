#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

/// Where a model keeps a tensor outside its own file.
struct ExternalLocation {
  std::string file;
  size_t offset = 0;
  std::optional<size_t> length;
};

/// Maps the weights that lie beside a model, and no other file.
class ExternalData {
 public:
  /// Refuses all external data.
  ExternalData() = default;
  static ExternalData in_folder(const std::filesystem::path& folder);
  /// In a Hugging Face cache the model and its weights are links into another folder, which is then allowed too.
  static ExternalData beside(const std::filesystem::path& model_file);

  Tensor read(const ExternalLocation& location, DType dtype, Shape shape) const;

 private:
  std::filesystem::path resolve(const std::string& location) const;

  std::filesystem::path folder_;
  std::vector<std::filesystem::path> allowed_folders_;
};

}  // namespace twinrun
