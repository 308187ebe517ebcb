// Which file of a folder is which input of a model.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "twinrun/model.h"

namespace twinrun {

/// The tensor files that lie directly in a folder, and the inputs that they are for.
class InputFolder {
 public:
  /// Throws FileError without such a folder, and UsageError if its numbered files do not fit the model.
  InputFolder(const std::filesystem::path& folder, const Model& model);

  /// Whether none of its files is for an input.
  bool is_useless() const { return candidates_.empty(); }
  /// Throws FileError for a useless folder, with what it holds and what would be read.
  [[noreturn]] void refuse() const;

  /// Empty if there is none. Throws UsageError if there are several.
  std::filesystem::path file_for(const std::string& input) const;
  /// The files, and archives' arrays, that are for no input. Outputs and dumps are left out.
  const std::vector<std::string>& unread() const { return unread_; }

 private:
  void match_archive(const std::filesystem::path& file, const std::map<std::string, std::string>& inputs_by_stem);

  std::filesystem::path folder_;
  std::vector<std::string> inputs_, unread_;
  std::map<std::string, std::vector<std::filesystem::path>> candidates_;
};

/// The .npy, .npz and .pb files in `folder`, sorted.
std::vector<std::filesystem::path> tensor_files_in(const std::filesystem::path& folder);

}  // namespace twinrun
