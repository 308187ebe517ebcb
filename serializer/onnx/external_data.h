#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "serializer/files.h"
#include "twinrun/tensor.h"

namespace twinrun {

/// Where a model keeps a tensor outside its own file.
struct ExternalLocation {
  std::string file;
  size_t offset = 0;
  std::optional<size_t> length;
};

/// Reads the weights that lie beside a model, and no other file.
class ExternalData {
 public:
  /// Refuses all external data.
  ExternalData() = default;
  /// With `maps`, large tensors are mapped instead of copied.
  static ExternalData in_folder(const std::filesystem::path& folder, bool maps = false);
  /// In a Hugging Face cache the model and its weights are links into another folder, which is then allowed too.
  static ExternalData beside(const std::filesystem::path& model_file, bool maps = false);
  /// Reads no file: a location's offset is a position in `tensors`.
  static ExternalData in_memory(std::vector<Tensor> tensors);

  Tensor read(const ExternalLocation& location, DType dtype, Shape shape) const;
  /// The file, free of links. Throws FileError if it is missing or lies outside the model's folder.
  std::filesystem::path resolve(const std::string& location) const;
  /// The files that have been read. Throws FileError if one has changed since.
  std::vector<std::filesystem::path> unchanged_files() const;

 private:
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> allowed_folders_;
  bool maps_ = false;
  std::vector<Tensor> tensors_;
  mutable std::map<std::filesystem::path, FileStamp> stamps_;
};

}  // namespace twinrun
