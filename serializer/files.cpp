#include "serializer/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "runtime/core/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

[[noreturn]] void fail(std::string_view action, const std::filesystem::path& file, std::error_code reason) {
  throw FileError(message("cannot {} '{}': {}", action, file.string(), reason.message()));
}

std::error_code last_error() { return {errno, std::generic_category()}; }

}  // namespace

size_t size_of_file(const std::filesystem::path& file) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(file, error);
  if (error) fail("read", file, error);
  return size;
}

MappedBytes map_file(const std::filesystem::path& file, size_t offset, size_t length) {
  if (length == 0) return {};
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail("read", file, last_error());
  const size_t lead = offset % sysconf(_SC_PAGESIZE), total = lead + length;
  void* start = mmap(nullptr, total, PROT_READ, MAP_PRIVATE, descriptor, static_cast<off_t>(offset - lead));
  const std::error_code error = last_error();
  close(descriptor);
  if (start == MAP_FAILED) fail("read", file, error);
  return {{static_cast<const std::byte*>(start) + lead, length},
          std::shared_ptr<void>(start, [total](void* mapped) { munmap(mapped, total); })};
}

void write_file(const std::filesystem::path& file, const std::vector<std::string_view>& parts) {
  const std::filesystem::path partial = message("{}.{}.part", file.string(), getpid());
  std::ofstream stream(partial, std::ios::binary);
  for (std::string_view part : parts) stream << part;
  stream.close();
  std::error_code error = stream ? std::error_code() : last_error();
  if (stream) std::filesystem::rename(partial, file, error);
  if (stream && !error) return;
  std::error_code ignored;
  std::filesystem::remove(partial, ignored);
  fail("write", file, error);
}

}  // namespace twinrun
