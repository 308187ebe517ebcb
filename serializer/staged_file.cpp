#include "serializer/staged_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstdio>
#include <random>

#include "runtime/core/forks.h"
#include "serializer/descriptor.h"

namespace twinrun {
namespace fs = std::filesystem;
namespace {

/// The kernel's own limit.
constexpr int kMostLinks = 40;

bool lists_descriptors(const fs::path& folder) {
  struct statfs facts{};
  return statfs(folder.c_str(), &facts) == 0 && facts.f_type == PROC_SUPER_MAGIC;
}

/// The last link may lead to a file that is yet to be made.
Destination follow_links(const fs::path& file) {
  fs::path path = fs::absolute(file);
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code error;
    const fs::path folder = fs::canonical(path.parent_path(), error);
    if (error == std::errc::no_such_file_or_directory)
      throw FileError(message("cannot write '{}': there is no such folder", file.string()));
    if (error) fail_to("write", file, error.value());
    path = folder / path.filename();
    const fs::path target = fs::read_symlink(path, error);
    if (error) return {.path = path};
    if (lists_descriptors(folder)) {
      const bool is_own = folder == fs::canonical("/proc/self/fd", error);
      return {.path = path, .is_stream = true, .descriptor = is_own ? std::stoi(path.filename()) : -1};
    }
    path = folder / target;
  }
  fail_to("write", file, ELOOP);
}

void write_all(const Descriptor& descriptor, const std::vector<std::string_view>& parts, const fs::path& file) {
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = write(descriptor.get(), rest.data(), rest.size());
      if (count < 0 && errno != EINTR) fail_to("write", file);
      rest.remove_prefix(std::max<ssize_t>(count, 0));
    }
  }
}

void copy_access_list(const fs::path& from, const Descriptor& to, const fs::path& file) {
  constexpr const char* kName = "system.posix_acl_access";
  constexpr size_t kLongestAttribute = 65536;
  std::string list(kLongestAttribute, '\0');
  const ssize_t size = getxattr(from.c_str(), kName, list.data(), list.size());
  if (size <= 0) {
    fremovexattr(to.get(), kName);  // One that was inherited from the folder.
  } else if (fsetxattr(to.get(), kName, list.data(), size, 0) != 0) {
    fail_to("keep the permissions of", file);
  }
}

void copy_permissions(const fs::path& from, const struct stat& facts, const Descriptor& to, const fs::path& file) {
  mode_t mode = facts.st_mode & ALLPERMS;
  // Only root can give a file away. Where even the group cannot be kept, the new one gets no more than others had.
  if (fchown(to.get(), facts.st_uid, facts.st_gid) != 0) {
    mode &= ~(S_ISUID | S_ISGID);
    if (fchown(to.get(), static_cast<uid_t>(-1), facts.st_gid) != 0) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  }
  copy_access_list(from, to, file);
  // It fails on file systems that have no permissions to keep.
  fchmod(to.get(), mode);
}

}  // namespace

Destination destination_of(const fs::path& file) {
  Destination destination = follow_links(file);
  if (destination.descriptor >= 0) return destination;
  const auto require_access = [&](const fs::path& path) {
    if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_to("write", file);
  };
  if (struct stat facts{}; stat(destination.path.c_str(), &facts) == 0) {
    if (S_ISDIR(facts.st_mode)) fail_to("write", file, EISDIR);
    require_access(destination.path);
    destination.is_stream |= !S_ISREG(facts.st_mode);
  } else if (errno != ENOENT) {
    fail_to("write", file);
  }
  if (!destination.is_stream) require_access(destination.path.parent_path());
  return destination;
}

fs::path unused_name(const fs::path& file, std::string_view extension) {
  constexpr size_t kLongestStem = 200;
  const std::string stem = file.filename().string().substr(0, kLongestStem);
  return file.parent_path() / fmt::format("{}.{:08x}{}", stem, std::random_device()(), extension);
}

StagedFile::StagedFile(const fs::path& file, std::vector<std::string_view> parts, const fs::path& sibling)
    : file_(file), destination_(destination_of(file)), parts_(std::move(parts)) {
  if (destination_.is_stream) return;
  struct stat facts{};
  const bool replaces = stat(destination_.path.c_str(), &facts) == 0;
  const bool inherits = replaces || (stat(sibling.c_str(), &facts) == 0 && S_ISREG(facts.st_mode));
  staged_ = unused_name(destination_.path, ".part");
  const Descriptor descriptor(
      open(staged_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, inherits ? S_IRUSR | S_IWUSR : DEFFILEMODE));
  if (descriptor.get() < 0) fail_to("write", file);
  try {
    write_all(descriptor, parts_, file);
    if (inherits) copy_permissions(replaces ? destination_.path : sibling, facts, descriptor, file);
    // Some file systems report a full disk only now, or on closing. A power cut must not cost the old file either.
    if (inherits && fsync(descriptor.get()) != 0 && errno != EINVAL) fail_to("write", file);
    if (close(dup(descriptor.get())) != 0) fail_to("write", file);
  } catch (...) {
    unlink(staged_.c_str());
    throw;
  }
}

StagedFile::~StagedFile() {
  if (!staged_.empty()) unlink(staged_.c_str());
}

void StagedFile::commit() {
  if (!destination_.is_stream) return commit_as(destination_.path);
  // A pipe's reader may be a process that is yet to be forked.
  const ForkWindow window;
  // Our own descriptor is shared, not opened again, so that what we print before and after keeps its place.
  if (destination_.descriptor == STDOUT_FILENO) std::fflush(stdout);
  const Descriptor descriptor(destination_.descriptor >= 0
                                  ? fcntl(destination_.descriptor, F_DUPFD_CLOEXEC, 0)
                                  : open(destination_.path.c_str(), O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC));
  if (descriptor.get() < 0) fail_to("write", file_);
  write_all(descriptor, parts_, file_);
}

void StagedFile::commit_as(const fs::path& other) {
  if (std::rename(staged_.c_str(), other.c_str()) != 0) fail_to("write", file_);
  staged_.clear();
}

}  // namespace twinrun
