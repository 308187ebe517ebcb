#include "serializer/npz.h"

#ifndef TWINRUN_LACKS_MINIZ
#include <miniz.h>
#endif

#include <algorithm>

#include "runtime/core/storage.h"
#include "runtime/core/text.h"
#include "serializer/npy.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

#ifdef TWINRUN_LACKS_MINIZ
struct Archive {
  explicit Archive(const auto& /*source*/) {
    throw FileError("this build has no miniz, so it reads no .npz; use .npy");
  }
  std::vector<std::string> names() { std::terminate(); }
  Tensor read(std::string_view /*name*/) { std::terminate(); }
};
#else
constexpr std::string_view kExtension = ".npy";

class Archive {
 public:
  explicit Archive(std::string_view bytes) { require(mz_zip_reader_init_mem(&zip_, bytes.data(), bytes.size(), 0)); }
  explicit Archive(const std::filesystem::path& file) { require(mz_zip_reader_init_file(&zip_, file.c_str(), 0)); }
  ~Archive() { mz_zip_reader_end(&zip_); }
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;

  std::vector<std::string> names() {
    std::vector<std::string> names;
    for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&zip_); ++i) {
      std::string& name = names.emplace_back(entry(i).m_filename);
      if (name.ends_with(kExtension)) name.resize(name.size() - kExtension.size());
    }
    return names;
  }

  Tensor read(std::string_view name) {
    const std::vector<std::string> all = names();
    const auto found = std::ranges::find(all, name);
    if (found == all.end() && all.size() != 1) throw FileError(message("it has no array '{}'; it holds {}", name, all));
    const mz_uint index = found == all.end() ? 0 : found - all.begin();
    const size_t size = entry(index).m_uncomp_size;
    const auto bytes = allocate_bytes(size);
    require(mz_zip_reader_extract_to_mem(&zip_, index, bytes.get(), size, 0));
    return parse_npy({reinterpret_cast<const char*>(bytes.get()), size});
  }

 private:
  void require(mz_bool succeeded) {
    if (succeeded != 0) return;
    if (mz_zip_peek_last_error(&zip_) == MZ_ZIP_ALLOC_FAILED) throw std::bad_alloc();
    throw FileError(
        message("it is truncated, or is not a .npz file: {}", mz_zip_get_error_string(mz_zip_get_last_error(&zip_))));
  }

  mz_zip_archive_file_stat entry(mz_uint index) {
    mz_zip_archive_file_stat facts;
    require(mz_zip_reader_file_stat(&zip_, index, &facts));
    return facts;
  }

  mz_zip_archive zip_{};
};
#endif

}  // namespace

std::vector<std::string> names_in_npz(std::string_view bytes) { return Archive(bytes).names(); }

Tensor parse_npz(std::string_view bytes, std::string_view name) { return Archive(bytes).read(name); }

std::vector<std::string> names_in_npz_file(const std::filesystem::path& file) { return Archive(file).names(); }

Tensor read_npz_file(const std::filesystem::path& file, std::string_view name) { return Archive(file).read(name); }

}  // namespace twinrun
