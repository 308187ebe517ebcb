// Files in and out. Failures throw FileError, with the file's name and the system's reason.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace twinrun {

struct FileBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;

  std::string_view text() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
};

/// Changes when a file is written or replaced.
struct FileStamp {
  uint64_t inode = 0;
  size_t size = 0;
  int64_t modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

/// Both take only a regular file.
FileStamp stamp_of(const std::filesystem::path& file);
inline size_t size_of_file(const std::filesystem::path& file) { return stamp_of(file).size; }
void require_unchanged(const std::filesystem::path& file, const FileStamp& stamp);

/// Copies a part of a file into memory, which goes back to the system as soon as it is released.
FileBytes read_file(const std::filesystem::path& file, size_t offset, size_t length);
inline FileBytes read_file(const std::filesystem::path& file) { return read_file(file, 0, size_of_file(file)); }
/// Enough of a file's start to tell its kind.
FileBytes read_head(const std::filesystem::path& file);
/// Maps a part of a file, which must lie within it. The bytes change with the file, and fault if it is truncated.
FileBytes map_file(const std::filesystem::path& file, size_t offset, size_t length);

/// Stages and commits a `StagedFile`, so that a regular file is always either what it was or the whole of `parts`.
void write_file(const std::filesystem::path& file, const std::vector<std::string_view>& parts);

}  // namespace twinrun
