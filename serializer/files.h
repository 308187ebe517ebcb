// Whole files in and out. Failures throw FileError, with the file's name and the system's reason.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace twinrun {

struct MappedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;

  std::string_view text() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
};

/// The size of a regular file.
size_t size_of_file(const std::filesystem::path& file);
/// Maps a part of a file, which must lie within it, read-only.
MappedBytes map_file(const std::filesystem::path& file, size_t offset, size_t length);
inline MappedBytes map_file(const std::filesystem::path& file) { return map_file(file, 0, size_of_file(file)); }

/// Writes by rename, so that `file` is always either what it was or the whole of `parts`.
void write_file(const std::filesystem::path& file, const std::vector<std::string_view>& parts);

}  // namespace twinrun
