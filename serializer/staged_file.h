// Writes a file in two steps, so that all that can run out of room comes before anything is replaced.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace twinrun {

/// Where writing to a path ends up, once its symbolic links are followed.
struct Destination {
  /// Absolute, and free of links unless it is a stream's.
  std::filesystem::path path;
  /// A pipe, a device or an open descriptor such as /dev/stdout, which is written into and never replaced.
  bool is_stream = false;
  /// For a descriptor of this process, its number.
  int descriptor = -1;
};

/// Throws FileError if it cannot be written: it is a folder or read-only, or its folder is missing or read-only.
Destination destination_of(const std::filesystem::path& file);

class StagedFile {
 public:
  /// Writes `parts` beside the destination, with the owner and permissions of the file that is there, or else of
  /// `sibling`. A stream gets them only in `commit`, so they must live until then.
  StagedFile(const std::filesystem::path& file, std::vector<std::string_view> parts,
             const std::filesystem::path& sibling = {});
  /// Removes what was not committed.
  ~StagedFile();
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  void commit();
  /// Commits under a new name beside the destination, and leaves that as it is.
  void commit_as(const std::filesystem::path& other);

 private:
  std::filesystem::path file_, staged_;
  Destination destination_;
  std::vector<std::string_view> parts_;
};

/// `file`, with a random ending that keeps the name within the system's limit.
std::filesystem::path unused_name(const std::filesystem::path& file, std::string_view extension = "");

}  // namespace twinrun
