// Keeps what is written off what is read.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace twinrun {

struct FileInUse {
  std::filesystem::path path;
  /// For messages, such as "the model".
  std::string role;
};

/// The files that a model was read from.
struct ModelFiles {
  /// Empty for a model from memory. A loaded model has its paths free of links.
  std::filesystem::path model;
  std::vector<std::filesystem::path> external_data;

  std::vector<FileInUse> in_use() const;
};

/// Throws UsageError if `output` is one of `inputs` under any name. `writer` is for the message, such as "--html".
void require_not_in_use(std::string_view writer, const std::filesystem::path& output,
                        const std::vector<FileInUse>& inputs);

}  // namespace twinrun
