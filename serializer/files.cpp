#include "serializer/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "runtime/core/address_space.h"
#include "serializer/descriptor.h"
#include "serializer/staged_file.h"

namespace twinrun {
namespace fs = std::filesystem;
namespace {

constexpr size_t kHeadBytes = size_t{64} << 10;
constexpr size_t kHugePage = size_t{2} << 20;

[[noreturn]] void fail_as_changed(const fs::path& file) {
  throw FileError(message("'{}' changed while it was being read", file.string()));
}

std::shared_ptr<std::byte> own_mapping(void* start, size_t length, const fs::path& file) {
  if (start == MAP_FAILED && errno == ENOMEM)
    throw StoppedError(message("cannot read '{}': {}", file.string(), out_of_memory_text()));
  if (start == MAP_FAILED) fail_to("read", file);
  return {static_cast<std::byte*>(start), [length](std::byte* mapped) { munmap(mapped, length); }};
}

}  // namespace

FileStamp stamp_of(const fs::path& file) {
  struct stat facts{};
  if (stat(file.c_str(), &facts) != 0) fail_to("read", file);
  if (S_ISDIR(facts.st_mode)) fail_to("read", file, EISDIR);
  if (!S_ISREG(facts.st_mode)) throw FileError(message("cannot read '{}': it is not a regular file", file.string()));
  constexpr uint64_t kNsPerSecond = 1'000'000'000;
  return {.inode = facts.st_ino,
          .size = static_cast<size_t>(facts.st_size),
          .modified_ns = static_cast<int64_t>(facts.st_mtim.tv_sec * kNsPerSecond + facts.st_mtim.tv_nsec)};
}

void require_unchanged(const fs::path& file, const FileStamp& stamp) {
  if (stamp_of(file) != stamp) fail_as_changed(file);
}

FileBytes read_file(const fs::path& file, size_t offset, size_t length) {
  if (length == 0) return {};
  const Descriptor descriptor(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (descriptor.get() < 0) fail_to("read", file);
  // Not from malloc, which would keep the weights that packing releases, and so double the peak.
  auto memory =
      own_mapping(mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), length, file);
  if (length >= kHugePage) madvise(memory.get(), length, MADV_HUGEPAGE);
  for (size_t done = 0; done < length;) {
    const ssize_t count =
        pread(descriptor.get(), memory.get() + done, length - done, static_cast<off_t>(offset + done));
    if (count == 0) fail_as_changed(file);
    if (count < 0 && errno != EINTR) fail_to("read", file);
    done += std::max<ssize_t>(count, 0);
  }
  return {{memory.get(), length}, std::move(memory)};
}

FileBytes read_head(const fs::path& file) { return read_file(file, 0, std::min(size_of_file(file), kHeadBytes)); }

FileBytes map_file(const fs::path& file, size_t offset, size_t length) {
  if (length == 0) return {};
  const Descriptor descriptor(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (descriptor.get() < 0) fail_to("read", file);
  const size_t lead = offset % sysconf(_SC_PAGESIZE), total = lead + length;
  auto memory = own_mapping(
      mmap(nullptr, total, PROT_READ, MAP_PRIVATE, descriptor.get(), static_cast<off_t>(offset - lead)), total, file);
  return {{memory.get() + lead, length}, std::move(memory)};
}

void write_file(const fs::path& file, const std::vector<std::string_view>& parts) { StagedFile(file, parts).commit(); }

}  // namespace twinrun
